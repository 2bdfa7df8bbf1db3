"""The unpacked half of the cache, and the listing and cleaning of both halves.

    unpacked-v1/<sha256>/       an entry; it gets this name once the archive's hash has matched and its files are synced
    unpacked-v1/<sha256>.new/   one that is being written
    unpacked-v1/<sha256>.lock   only while a run fetches the archive, or writes or reads the entry
    unpacked-v1/trial           an empty file, to try links with

No checksum can vouch for an entry, so it is only as trustworthy as its folder.
"""

import os
from collections.abc import Container
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpu_stack.errors import DiskError
from gpu_stack.fetch.cache import SHA256, Cache, CachedFile
from gpu_stack.host import files, sharing
from gpu_stack.host.disk_errors import disk_errors
from gpu_stack.host.locks import file_lock
from gpu_stack.model.artifacts import Artifact

if TYPE_CHECKING:
    from gpu_stack.store.entries import Entry

TRIAL = "trial"
# A stack takes a fraction of an installer, so that stays packed.
_INSTALLERS = (".run", ".exe", ".deb", ".7z")


class Cleaned(NamedTuple):
    removed: int
    """Archives and entries."""
    freed: int
    """In bytes. A file that a stack shares stays on the disk, and does not count."""


class Store:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.root = Path(files.long_path(cache.folder), "unpacked-v1")

    def takes(self, artifact: Artifact) -> bool:
        """Whether the archive is of a kind that gets an entry."""
        is_pinned = bool(SHA256.fullmatch(artifact.sha256 or ""))
        return is_pinned and artifact.path is None and not artifact.file.endswith(_INSTALLERS)

    def has(self, artifact: Artifact) -> bool:
        """Whether there seems to be an entry. Its files are checked when they are used."""
        return self._has_folder(artifact) and self._is_trusted()

    def distrusts(self, artifact: Artifact) -> bool:
        """Whether there is an entry that someone else could have changed."""
        return self._has_folder(artifact) and not self._is_trusted()

    def _has_folder(self, artifact: Artifact) -> bool:
        return self.takes(artifact) and os.path.isdir(self.folder_of(str(artifact.sha256)))

    def entry(self, artifact: Artifact) -> "Entry | None":
        from gpu_stack.store.entries import Entry

        return Entry.read(self.folder_of(str(artifact.sha256))) if self.has(artifact) else None

    def damage_to(self, artifact: Artifact) -> str:
        return f"A file of {artifact.file} is damaged, in the cache {self.cache.folder} or in a stack that shares it"

    def _is_trusted(self) -> bool:
        """What root has put there serves everyone."""
        return all(sharing.is_private(folder, or_roots=True) for folder in (self.cache.folder, self.root))

    def is_ours(self) -> bool:
        """Whether we may add entries."""
        folders = (self.cache.folder, *([self.root] if self.root.exists() else []))
        return all(map(sharing.is_private, folders)) and files.can_write(self.root)

    def folder_of(self, sha256: str, *, new: bool = False) -> Path:
        return self.root / (f"{sha256}.new" if new else sha256)

    def lock(self, sha256: str) -> AbstractContextManager[None]:
        """Raises DiskError when another has it. A store that we cannot change needs none."""
        return file_lock(self.root / f"{sha256}.lock", 0) if self.is_ours() else nullcontext()

    def discard(self, sha256: str) -> int:
        """Needs the lock. Returns the bytes freed."""
        from gpu_stack.store.entries import Entry

        folder, aside = self.folder_of(sha256), self.folder_of(sha256, new=True)
        freed = _remove_folder(aside)
        if os.path.lexists(folder):
            entry = Entry.read(folder)
            files.rename(folder, aside)
            size = _remove_folder(aside)
            freed += 0 if entry and entry.is_cloned else size
        return freed

    def contents(self) -> list[CachedFile]:
        """The archives and the entries."""
        from gpu_stack.store.entries import Entry

        entries = filter(None, (Entry.read(self.folder_of(sha256)) for sha256 in self._keys()))
        unpacked = [
            CachedFile(each.file, each.folder.name, each.size, True, Path(files.plain_path(each.folder)), unpacked=True)
            for each in entries
        ]
        return sorted([*self.cache.entries(), *unpacked], key=lambda each: each.file)

    def clean(self, keep: Container[str] = ()) -> Cleaned:
        """Removes the archives and entries that no run is working on, but for those whose SHA-256 is in `keep`."""
        removed, freed = 0, sharing.unlink_parked()
        spared = {each.sha256 for each in self.cache.entries() if each.sha256 in keep}
        is_anothers = files.can_write(self.cache.folder) and not files.can_write(self.root)
        for sha256 in (sha256 for sha256 in self._keys() if sha256 not in keep and not is_anothers):
            with ExitStack() as held, disk_errors(self.cache.folder):
                try:
                    held.enter_context(file_lock(self.root / f"{sha256}.lock", 0))
                except DiskError:
                    spared.add(sha256)
                    continue
                removed += any(self.folder_of(sha256, new=new).exists() for new in (False, True))
                freed += self.discard(sha256)
        archives = self.cache.clean(spared)
        with suppress(OSError):
            if not self._keys():
                files.remove(self.root / TRIAL)
                self.root.rmdir()
        return Cleaned(removed + len(archives), freed + sum(each.size for each in archives))

    def _keys(self) -> list[str]:
        try:
            return sorted({name[:64] for name in os.listdir(self.root) if SHA256.match(name)})
        except OSError:
            return []


def _remove_folder(folder: Path) -> int:
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        return 0
    freed = 0
    for name in names:
        freed += sharing.freed_by(os.lstat(folder / name))
        sharing.unlink(folder / name)
    files.remove_if_empty(folder)
    return freed
