"""Serves a folder from nginx on loopback, at full speed and throttled."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_CONFIGURATION = """
{user}
daemon off;
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    types {{ text/html html; }}
    default_type application/octet-stream;
    sendfile on;
    access_log access.log;
    root served;
    client_body_temp_path spool; proxy_temp_path spool; fastcgi_temp_path spool;
    uwsgi_temp_path spool; scgi_temp_path spool;
    server {{ listen 127.0.0.1:{fast}; }}
    server {{ listen 127.0.0.1:{slow}; limit_rate 20m; }}
}}
"""


@dataclass(frozen=True)
class Server:
    fast: str
    slow: str
    """Holds each connection to 20 MiB/s."""
    log: Path


@contextmanager
def serving(folder: Path) -> Iterator[Server]:
    """Serves `folder`/served."""
    fast, slow = _free_ports()
    user = "user root;" if os.geteuid() == 0 else ""
    (folder / "nginx.conf").write_text(_CONFIGURATION.format(user=user, fast=fast, slow=slow))
    with subprocess.Popen(["nginx", "-p", f"{folder}/", "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            while not _answers(slow):
                if nginx.poll() is not None:
                    raise SystemExit("nginx did not start.")
                time.sleep(0.05)
            yield Server(f"http://127.0.0.1:{fast}", f"http://127.0.0.1:{slow}", folder / "access.log")
        finally:
            nginx.terminate()


def _free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
