"""A loopback file server with Range requests and scripted faults.

with FileServer({"a.whl": b"..."}) as server:       # or FileServer(folder)
    server.fail("a.whl", Status(503), Cut(after=100))  # one fault for each of the next requests
    server.always("b.whl", Status(404))                # "*" means every path
    server.url("a.whl"); server.requests; server.sent
"""

import base64
import gzip
import re
import sys
import threading
from collections import defaultdict, deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

_PIECE = 64 * 1024


@dataclass
class Status:
    code: int
    headers: dict = field(default_factory=dict)


@dataclass
class Redirect:
    url: str


@dataclass
class Cut:
    """Closes the connection after this many bytes of the body."""

    after: int


@dataclass
class Stall:
    """Goes silent after this many bytes of the body, or before the headers, until `server.release()`."""

    after: int | None = None


@dataclass
class Instead:
    """Serves other content, with Range."""

    content: bytes


class LoginPage:
    """Answers 200 with HTML."""


@dataclass
class IgnoreRange:
    """Sends the whole file."""


@dataclass
class NoLength:
    """Sends the whole file, and marks its end by closing."""


@dataclass
class Gzipped:
    """Sends the whole file with Content-Encoding, although the client asked for none."""


class CalledGzipped:
    """Sends the file as it is, labelled with Content-Encoding, as some servers do with a .tar.gz."""


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    target: str
    """As sent: a whole address when the server is used as a proxy."""


class FileServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, files, *, login=None, tls=None):
        """`login` is "user:password"; `tls` a server's SSLContext. A folder's address gives its index.html."""
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.files, self.login, self.scheme = files, login, "https" if tls else "http"
        self.requests = []
        self.sent = 0
        self.stalled = threading.Event()
        self.released = threading.Event()
        self.lock = threading.Lock()
        self._once, self._always = defaultdict(deque), {}

    def server_bind(self):
        # HTTPServer's own looks up the host's name, which can take seconds.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.release()
        self.shutdown()
        self.server_close()

    def url(self, path="", login=None):
        return f"{self.scheme}://{f'{login}@' if login else ''}127.0.0.1:{self.server_address[1]}/{path}"

    def fail(self, path, *faults):
        """None lets a request pass."""
        self._once[path].extend(faults)

    def always(self, path, fault):
        self._always[path] = fault

    def release(self):
        self.released.set()

    def next_fault(self, request):
        with self.lock:
            self.requests.append(request)
            waiting = self._once[request.path] or self._once["*"]
            return waiting.popleft() if waiting else self._always.get(request.path, self._always.get("*"))

    def content(self, path):
        if isinstance(self.files, dict):
            content = self.files.get(path)
            return content.encode() if isinstance(content, str) else content
        file = Path(self.files, path)
        return file.read_bytes() if file.is_file() else None

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        path = unquote(urlsplit(self.path).path).lstrip("/")
        fault = self.server.next_fault(Request(self.command, path, dict(self.headers), self.path))
        if not path or path.endswith("/"):
            path += "index.html"
        content = fault.content if isinstance(fault, Instead) else self.server.content(path)
        login = self.server.login
        if isinstance(fault, Stall) and fault.after is None:
            self._stall()
        if login and self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}":
            self._answer(401, {"WWW-Authenticate": "Basic"})
        elif isinstance(fault, Status):
            self._answer(fault.code, fault.headers)
        elif isinstance(fault, Redirect):
            self._answer(302, {"Location": fault.url})
        elif isinstance(fault, LoginPage):
            self._answer(200, {"Content-Type": "text/html"}, b"<!DOCTYPE html><html><body>Sign in</body></html>")
        elif content is None:
            self._answer(404, {})
        else:
            self._file(path, content, fault)

    do_HEAD = do_GET

    def _file(self, path, content, fault):
        kind = {".html": "text/html", ".json": "application/json"}.get(Path(path).suffix, "application/octet-stream")
        headers = {"Content-Type": kind}
        if isinstance(fault, Gzipped | CalledGzipped):
            headers["Content-Encoding"] = "gzip"
            content = gzip.compress(content, 1) if isinstance(fault, Gzipped) else content
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if not wanted or isinstance(fault, IgnoreRange | NoLength | Gzipped):
            self._answer(200, headers, content, fault)
        elif int(wanted[1]) >= len(content):
            self._answer(416, {"Content-Range": f"bytes */{len(content)}"})
        else:
            start = int(wanted[1])
            body = memoryview(content)[start : int(wanted[2] or len(content)) + 1]
            headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{len(content)}"
            self._answer(206, headers, body, fault)

    def _answer(self, code, headers, body=b"", fault=None):
        self.send_response(code)
        length = {"Connection": "close"} if isinstance(fault, NoLength) else {"Content-Length": len(body)}
        for name, value in {**headers, **length}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        pause = fault.after if isinstance(fault, Cut | Stall) and fault.after is not None else len(body)
        self._send(body[:pause])
        if isinstance(fault, Cut):
            self.close_connection = True
        elif pause < len(body):
            self._stall()
            self._send(body[pause:])

    def _send(self, body):
        for start in range(0, len(body), _PIECE):
            piece = body[start : start + _PIECE]
            with self.server.lock:
                self.server.sent += len(piece)
            self.wfile.write(piece)

    def _stall(self):
        self.server.stalled.set()
        self.server.released.wait()
