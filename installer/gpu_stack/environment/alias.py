"""Teaches Linux's loader an unversioned name, such as the libcudnn.so that PaddlePaddle opens.

A library loaded by its full path answers only to its versioned name. It gains another name when something needs it by
that name, so an alias is the smallest possible library: no code, one dependency, and the folders to find it in.
"""

import struct
from collections.abc import Sequence

_MACHINES = {"x86_64": 62, "aarch64": 183}
_ET_DYN = 3
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_DT_NULL, _DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT, _DT_RPATH = 0, 1, 4, 5, 6, 10, 11, 15
_READ_WRITE = 6
_LARGEST_PAGE = 0x10000

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_TAG = struct.Struct("<qQ")
_NULL_SYMBOL = bytes(24)
_EMPTY_HASH_TABLE = struct.pack("<4I", 1, 1, 0, 0)
_SEGMENT_COUNT, _TAG_COUNT = 3, 8


def alias_library(needed: str, folders: Sequence[str], arch: str) -> bytes:
    """An ELF library that needs `needed` from `folders`, which it searches ahead of LD_LIBRARY_PATH."""
    strings = f"\0{needed}\0{':'.join(folders)}\0".encode()
    tags_at = _HEADER.size + _SEGMENT_COUNT * _SEGMENT.size
    symbols_at = tags_at + _TAG_COUNT * _TAG.size
    hash_at = symbols_at + len(_NULL_SYMBOL)
    strings_at = hash_at + len(_EMPTY_HASH_TABLE)
    tags = (
        (_DT_NEEDED, 1),
        (_DT_RPATH, len(needed) + 2),
        (_DT_HASH, hash_at),
        (_DT_SYMTAB, symbols_at),
        (_DT_SYMENT, len(_NULL_SYMBOL)),
        (_DT_STRTAB, strings_at),
        (_DT_STRSZ, len(strings)),
        (_DT_NULL, 0),
    )
    parts = (
        _header(arch),
        _segment(_PT_LOAD, 0, strings_at + len(strings), _LARGEST_PAGE),
        _segment(_PT_DYNAMIC, tags_at, symbols_at - tags_at, 8),
        # Without this one, the loader would make the whole process's stack executable.
        _segment(_PT_GNU_STACK, 0, 0, 16),
        *(_TAG.pack(*tag) for tag in tags),
        _NULL_SYMBOL,
        _EMPTY_HASH_TABLE,
        strings,
    )
    return b"".join(parts)


def _header(arch: str) -> bytes:
    identity = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian, version 1
    version, entry, sections_at, flags = 1, 0, 0, 0
    tables = (_HEADER.size, sections_at, flags, _HEADER.size, _SEGMENT.size, _SEGMENT_COUNT, 0, 0, 0)
    return _HEADER.pack(identity, _ET_DYN, _MACHINES[arch], version, entry, *tables)


def _segment(kind: int, start: int, size: int, alignment: int) -> bytes:
    return _SEGMENT.pack(kind, _READ_WRITE, start, start, start, size, size, alignment)
