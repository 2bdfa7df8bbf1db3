"""Brings the missing bytes of one file, in pieces over shared connections, retrying each."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import requests

from gpu_stack.fetch.arrival import ENDLESS
from gpu_stack.fetch.cache import Writer
from gpu_stack.fetch.connections import Connections, Job
from gpu_stack.fetch.failures import NETWORK_ERRORS, Outlook, RequestFailure, download_error, interrupted, wrong_file
from gpu_stack.fetch.patience import Patience
from gpu_stack.fetch.replies import Reply, read_reply
from gpu_stack.fetch.spans import Span
from gpu_stack.model.artifacts import Artifact
from gpu_stack.model.progress import Progress

PIECE = 16 * 2**20
TAIL = 2 * 2**20
"""Fetched early, since zip and 7z keep their list of files at the end."""


@dataclass(frozen=True)
class Network:
    session: requests.Session
    locate: Callable[[Artifact], str]
    connections: Connections
    progress: Progress
    patience: Patience


class Transfer:
    """The first piece shows whether the server has the file and honours Range. Only then do the others start."""

    def __init__(self, artifact: Artifact, writer: Writer, network: Network, rank: int) -> None:
        self.url = artifact.file
        self._file = artifact.file
        self._locate = partial(network.locate, artifact)
        self._writer = writer
        self._arrival = writer.arrival
        self._network = network
        self._rank = rank
        self._stopped = threading.Event()
        self._lock = threading.Lock()
        self._answered = False
        self._use_ranges = True
        self._whole_reader: int | None = None
        """The thread that reads the whole file, when the server ignores Range."""
        self._reported = threading.Lock()

    def start(self) -> None:
        if self._arrival.size is not None:
            self._network.progress.expect(sum(end - start for start, end in self._arrival.missing()))
        if gaps := self._arrival.missing():
            start, end = gaps[0]
            self._submit([(start, min(end, start + PIECE))], self._fetch_first)

    def stop(self) -> None:
        self._stopped.set()
        self._network.connections.dispatch()
        with self._reported:
            pass  # The last bytes are counted before anyone hears that the file is complete.

    def _submit(self, pieces: list[Span], fetch: Callable[[Span], None]) -> None:
        def run(piece: Span) -> None:
            try:
                fetch(piece)
            except Exception as error:
                if not self._stopped.is_set():
                    self._arrival.fail(error)

        jobs = [Job((self._rank, turn), partial(run, piece), self._stopped) for turn, piece in enumerate(pieces)]
        self._network.connections.submit(*jobs)

    def _fetch_first(self, piece: Span) -> None:
        self.url = self._locate()
        self._fetch(piece)

    def _fetch(self, piece: Span) -> None:
        failures = 0
        while not self._stopped.is_set() and (gaps := self._still_wanted(piece)):
            pieces_before = self._network.connections.finished
            try:
                self._request((gaps[0][0], gaps[-1][1]), piece)
                self._network.connections.finished += 1
            except RequestFailure as error:
                if self._still_wanted(piece)[:1] != gaps[:1]:
                    failures = 0
                self._stopped.wait(self._pause_after(error, failures))
                # A server that limits connections refuses some while it serves the others.
                others_served = self._network.connections.finished > pieces_before
                failures = 0 if error.outlook is Outlook.BUSY and others_served else failures + 1

    def _still_wanted(self, piece: Span) -> list[Span]:
        if self._whole_reader is None:
            return self._arrival.missing(*piece)
        return self._arrival.missing() if self._whole_reader == threading.get_ident() else []

    def _pause_after(self, error: RequestFailure, failures: int) -> float:
        """Raises the error when it is time to give up."""
        patience = self._network.patience
        retries = {Outlook.FINAL: 0, Outlook.SILENT: patience.retries_when_silent}
        if not self._answered:
            retries[Outlook.UNREACHABLE] = patience.retries_when_unreachable
        pauses = patience.pauses[: retries.get(error.outlook)]
        if failures >= len(pauses) or error.retry_after > patience.longest_retry_after:
            raise error
        if error.outlook is Outlook.BUSY:
            self._network.connections.use_fewer()
        return max(pauses[failures], error.retry_after)

    def _request(self, span: Span, piece: Span) -> None:
        start, end = span
        headers = {"Accept-Encoding": "identity"}
        if self._use_ranges and span != (0, self._arrival.size):
            headers["Range"] = f"bytes={start}-{'' if end == ENDLESS else end - 1}"
        timeout = self._network.patience.silence
        try:
            with self._network.session.get(self.url, headers=headers, stream=True, timeout=timeout) as response:
                reply = read_reply(response, self.url, self._file, self._arrival.size)
                if not self._accept(reply, piece):
                    return
                self._receive(reply)
        except NETWORK_ERRORS as error:
            raise download_error(error, self.url) from None
        if self._arrival.missing(start, start + 1):
            raise interrupted(self.url)

    def _accept(self, reply: Reply, piece: Span) -> bool:
        """Says whether to read the body."""
        with self._lock:
            if reply.size is not None:
                self._learn_size(reply.size)
            first, self._answered = not self._answered, True
            if reply.ranged and not reply.encoded and self._arrival.size is not None:
                if first:
                    self._submit(self._pieces_from(piece[1], self._arrival.size), self._fetch)
                return True
            if self._whole_reader is None:
                self._whole_reader = threading.get_ident()
                if self._arrival.size is None:
                    self._network.progress.expect(None)
            if reply.ranged:
                self._stop_using_ranges()
            return not reply.ranged and self._whole_reader == threading.get_ident()

    def _stop_using_ranges(self) -> None:
        """A range of encoded bytes, or of a file whose end is not told, is of no use."""
        if not self._use_ranges and self._whole_reader == threading.get_ident():
            raise interrupted(self.url)
        self._use_ranges = False

    def _learn_size(self, size: int) -> None:
        known = self._arrival.size
        if known is None:
            if self._whole_reader is None:
                self._network.progress.expect(sum(end - start for start, end in self._arrival.missing(0, size)))
            self._arrival.set_size(size)
        elif size != known:
            raise wrong_file(self.url, f"it has {size:,} bytes, not {known:,}")

    def _pieces_from(self, position: int, size: int) -> list[Span]:
        tail = max(position, size - TAIL)
        gaps = self._arrival.missing(tail) + self._arrival.missing(position, tail)
        return [(start, min(start + PIECE, end)) for first, end in gaps for start in range(first, end, PIECE)]

    def _receive(self, reply: Reply) -> None:
        position = reply.start
        for data in reply.chunks:
            with self._reported:
                self._network.progress.advance(self._writer.write(position, data))
            position += len(data)
            if position > (self._arrival.size or ENDLESS):
                return
        if self._arrival.size is None:
            self._arrival.set_size(position)
