"""The headers of a program or library: what it is built for, what it is called and what it imports."""

import struct
from dataclasses import dataclass
from typing import IO, cast

from gpu_stack.binaries.view import Source, View, open_view

_ELF_ARCHES = {"EM_X86_64": "x86_64", "EM_386": "x86", "EM_AARCH64": "aarch64", "EM_ARM": "arm", "EM_PPC64": "ppc64le"}
_PE_ARCHES = {0x8664: "x86_64", 0x14C: "x86", 0xAA64: "aarch64"}
_PE_EXPORTS, _PE_IMPORTS, _PE_DELAYED_IMPORTS = 0, 1, 13
_PE_EXPORT_NAME_FIELD = 12
_LONGEST_STRING = 2**16


@dataclass(frozen=True)
class Binary:
    system: str
    arch: str
    bits: int
    soname: str | None
    """The name that it was built under: DT_SONAME, or the name in a DLL's export table."""
    needed: tuple[str, ...]
    runpaths: tuple[str, ...] = ()
    """DT_RUNPATH, or else DT_RPATH, as written: $ORIGIN is not expanded."""
    has_rpath: bool = False
    """`runpaths` came from DT_RPATH, which the loader searches before LD_LIBRARY_PATH and not after."""
    constants: tuple[tuple[int, int], ...] = ()
    """The offset and size of each part that holds the program's strings."""


def read_binary(source: Source) -> Binary | None:
    """Reads only the headers. None for a file that is not ELF or PE, or is damaged; OSError if it is unreadable."""
    with open_view(source) as view:
        magic = view.read_at(0, 4)
        if magic == b"\x7fELF":
            return _read_elf(view)
        return _read_pe(view) if magic.startswith(b"MZ") else None


def _read_elf(view: View) -> Binary | None:
    from elftools.common.exceptions import ELFError
    from elftools.construct import ConstructError
    from elftools.elf.elffile import ELFFile

    try:
        elf = ELFFile(cast(IO[bytes], view))
        constants = [elf.get_section_by_name(name) for name in (".rodata", ".lrodata")]
        segments = list(elf.iter_segments())
        loaded = [segment for segment in segments if segment["p_type"] == "PT_LOAD"]
        if any(segment["p_offset"] + segment["p_filesz"] > len(view) for segment in loaded):
            return None
        tags = [
            (tag["d_tag"], tag["d_val"])
            for segment in segments
            if segment["p_type"] == "PT_DYNAMIC" and segment["p_filesz"]
            for tag in segment.iter_tags()  # type: ignore[attr-defined]
        ]
        table = next((offset for kind, at in tags if kind == "DT_STRTAB" for offset in elf.address_offsets(at)), 0)
    except (ELFError, ConstructError, ValueError, AssertionError, AttributeError, OverflowError, struct.error):
        return None

    def strings(wanted: str) -> tuple[str, ...]:
        found = (view.read_at(table + at, _LONGEST_STRING) for kind, at in tags if kind == wanted)
        return tuple(text.partition(b"\0")[0].decode(errors="replace") for text in found)

    runpath, rpath = strings("DT_RUNPATH"), strings("DT_RPATH")
    return Binary(
        system="linux",
        arch=_ELF_ARCHES.get(elf["e_machine"], str(elf["e_machine"])),
        bits=elf.elfclass,
        soname=next(iter(strings("DT_SONAME")), None),
        needed=strings("DT_NEEDED"),
        runpaths=tuple(folder for entry in runpath or rpath for folder in entry.split(":") if folder),
        has_rpath=bool(rpath and not runpath),
        constants=tuple((section["sh_offset"], section["sh_size"]) for section in constants if section is not None)
        or tuple((segment["p_offset"], segment["p_filesz"]) for segment in loaded),
    )


def _read_pe(view: View) -> Binary | None:
    import pefile

    try:
        pe = pefile.PE(data=view, fast_load=True)
        pe.parse_data_directories([_PE_IMPORTS], import_dllnames_only=True)
        pe.parse_data_directories([_PE_DELAYED_IMPORTS])
        # Parsing the whole export table would take seconds, and only its name is wanted.
        exports = pe.OPTIONAL_HEADER.DATA_DIRECTORY[_PE_EXPORTS].VirtualAddress
        name = pe.get_string_at_rva(pe.get_dword_at_rva(exports + _PE_EXPORT_NAME_FIELD), 260) if exports else None
    except (pefile.PEFormatError, AttributeError, IndexError, TypeError, struct.error):
        return None
    imports = [*getattr(pe, "DIRECTORY_ENTRY_IMPORT", ()), *getattr(pe, "DIRECTORY_ENTRY_DELAY_IMPORT", ())]
    return Binary(
        system="windows",
        arch=_PE_ARCHES.get(pe.FILE_HEADER.Machine, hex(pe.FILE_HEADER.Machine)),
        bits=64 if pe.PE_TYPE == pefile.OPTIONAL_HEADER_MAGIC_PE_PLUS else 32,
        soname=name.decode(errors="replace") if name else None,
        needed=tuple(entry.dll.decode(errors="replace") for entry in imports),
        constants=tuple(
            (section.PointerToRawData, section.SizeOfRawData)
            for section in pe.sections
            if section.Name.rstrip(b"\0") == b".rdata"
        ),
    )
