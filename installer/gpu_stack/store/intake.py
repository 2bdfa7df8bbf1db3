"""Gets each archive of one install into the store, writing as few bytes as it can, and from there to the stack."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TypeVar, cast

from gpu_stack.archives.reader import Member, Source, read_members
from gpu_stack.errors import Cancelled, DiskError, DownloadError, InputError
from gpu_stack.fetch.downloader import Download, needs_network
from gpu_stack.fetch.stream import Abandoned, ArchiveStream, TooSlow, can_stream
from gpu_stack.host import files, sharing
from gpu_stack.host.disk_errors import disk_errors
from gpu_stack.host.flushing import write_file
from gpu_stack.store.entries import DamagedEntry, Entry
from gpu_stack.store.store import TRIAL, Store

_T = TypeVar("_T")
_METHODS: dict[str, tuple[str, ...]] = {"auto": ("clone", "hardlink"), "clone": ("clone",), "hardlink": ("hardlink",)}


@dataclass
class _Arrival:
    download: Download
    held: ExitStack = field(default_factory=ExitStack)
    is_locked: bool = False
    is_waiting: bool = False
    """It is to be streamed when its turn comes."""


class Intake:
    """An archive's lock is held from before its download until its files are staged.

    Runs cannot wait for each other in a circle, since all take their archives in one order.
    """

    def __init__(self, store: Store, staging: Path, link_mode: str, *, offline: bool) -> None:
        self._store, self._staging, self._offline = store, staging, offline
        self._methods = _METHODS[link_mode] if link_mode != "copy" and sharing.takes_hard_links(staging) else ()
        self._arrivals: dict[Download, _Arrival] = {}
        self._used: list[Entry] = []
        self._guard = threading.Lock()
        self._is_slow = False
        if working := self._working_methods():
            self._methods = working
        self.shares = bool(working)
        """If not, an entry would mean writing each file twice, so the archives are kept instead."""

    @property
    def has_only_copied(self) -> bool:
        """A store that takes no new entries may still share those that it has."""
        return not (self.shares or any(entry.was_shared for entry in self._used))

    def _working_methods(self) -> tuple[str, ...]:
        """Only trying tells."""
        original, target = self._store.root / TRIAL, self._staging / TRIAL
        with sharing.unless_refused():
            if self._methods and not self._offline:
                files.make_folders(self._store.cache.folder, obey_umask=True)
            if not (self._methods and self._store.is_ours() and self._store.cache.folder.exists()):
                return ()
            files.make_folder(self._store.root)
            with suppress(FileExistsError):
                write_file(original, [], 0o444)
            files.set_mode(original, 0o444)  # A run may have been killed between making it and this.
            for method in self._methods:
                with sharing.unless_refused():
                    if method == "clone":
                        sharing.clone(original, target, 0o644)
                    elif sharing.may_hard_link(original.lstat(), 0o444):
                        os.link(original, target)
                    target.unlink()
                    return self._methods[self._methods.index(method) :]
        return ()

    def begin(self, download: Download) -> None:
        """Starts the download at once, unless it is better streamed or is not needed. Never waits."""
        artifact = download.artifact
        if not self._store.takes(artifact):
            download.begin()
            return
        arrival = self._arrivals[download] = _Arrival(download)
        if not self._store.has(artifact):
            with suppress(DiskError), disk_errors(self._store.root):
                arrival.held.enter_context(self._store.lock(str(artifact.sha256)))
                arrival.is_locked = True
        if arrival.is_locked and not self._store.has(artifact):
            with self._guard:
                arrival.is_waiting = self._streams(download)
                if arrival.is_waiting:
                    download.announce()
                else:
                    download.begin()

    def read(
        self,
        download: Download,
        stage: Callable[[Source | Entry], _T],
        mode_of: Callable[[Member], int],
        cancelled: threading.Event,
    ) -> _T:
        """Calls `stage` with the archive's entry, or with the archive, until it has had the right bytes."""
        artifact, arrival = download.artifact, self._arrivals.get(download)
        if arrival is None:
            return download.checked(lambda: stage(artifact.path or download.open))
        with arrival.held, disk_errors(self._store.root):
            if not arrival.is_locked:
                download.wait_for_lock(lambda: self._store.lock(str(artifact.sha256)), arrival.held)
            if entry := self._store.entry(artifact):
                with suppress(DamagedEntry):
                    return self._from(entry, stage)
            if self._store.has(artifact):
                self._note_damage(download)
            elif self._offline and self._store.distrusts(artifact) and not self._store.cache.has(artifact):
                raise _only_unpacked(artifact.file, self._store.cache.folder)
            if not self.shares:
                download.begin()
                return download.checked(lambda: stage(download.open))
            return self._from(self._new_entry(arrival, mode_of, cancelled), stage)

    def __enter__(self) -> None:
        """The block is one attempt to fetch the archives."""
        # Once glibc has seen a block this large freed, it stops giving each chunk's pages back to the kernel.
        bytes(3 * 2**20)

    def __exit__(self, *exception: object) -> None:
        """Lets go of the archives that were never read."""
        while self._arrivals:
            self._arrivals.popitem()[1].held.close()

    def remember(self) -> None:
        """Comes after the commit."""
        for entry in self._used:
            entry.remember()

    def _from(self, entry: Entry, stage: Callable[[Entry], _T]) -> _T:
        entry.methods = self._methods
        staged = stage(entry)
        self._used.append(entry)
        return staged

    def _note_damage(self, download: Download) -> None:
        artifact = download.artifact
        if self._store.is_ours():
            self._store.discard(str(artifact.sha256))
        if not self._store.cache.has(artifact):
            problem = self._store.damage_to(artifact)
            if self._offline:
                raise needs_network(problem)
            download.network.progress.step(f"{problem}; downloading it again")

    def _streams(self, download: Download) -> bool:
        return (
            self.shares
            and not (self._offline or self._is_slow or download.is_under_way)
            and can_stream(download.artifact)
        )

    def _new_entry(self, arrival: _Arrival, mode_of: Callable[[Member], int], cancelled: threading.Event) -> Entry:
        download, artifact = arrival.download, arrival.download.artifact
        sha256 = str(artifact.sha256)
        folder = self._store.folder_of(sha256, new=True)

        def unpack(source: Source) -> Entry:
            self._store.discard(sha256)
            files.make_folder(folder)
            members = read_members(source, artifact.file, scratch=self._staging, cancelled=cancelled, is_pinned=True)
            with closing(members):
                return Entry.write(folder, artifact.file, members, mode_of, cancelled)

        with self._guard:
            arrival.is_waiting, streams = False, self._streams(download)
        try:
            entry = self._streamed(download, unpack) if streams else None
            if cancelled.is_set():
                raise Cancelled
            if entry is None:
                download.begin()
                entry = download.checked(lambda: unpack(download.open))
            entry.publish(self._store.folder_of(sha256))
        except BaseException:
            with suppress(OSError):
                self._store.discard(sha256)
            raise
        download.discard_spool()
        return entry

    def _streamed(self, download: Download, unpack: Callable[[Source], Entry]) -> Entry | None:
        download.announce()
        stream = ArchiveStream(download.artifact, download.network)
        try:
            stream.connect(download.url())
            entry = unpack(lambda: cast(BinaryIO, stream))
            stream.finish()
        except TooSlow:
            self._stop_streaming()
            return None
        except (Abandoned, InputError):  # Wrong bytes look like a bad archive. The checksum has the last word.
            return None
        finally:
            stream.disconnect()
        return entry

    def _stop_streaming(self) -> None:
        with self._guard:
            self._is_slow = True
            for arrival in [*self._arrivals.values()]:
                if arrival.is_waiting:
                    arrival.download.begin()


def _only_unpacked(file: str, cache: Path) -> DownloadError:
    return DownloadError(
        "not-cached",
        f"The cache {cache} has {file} only as unpacked files. Someone else could have changed those, so they are "
        "not used, and --offline forbids downloading it.",
        "Run the command once without --offline. A cache for several users is filled with --link-mode copy.",
    )
