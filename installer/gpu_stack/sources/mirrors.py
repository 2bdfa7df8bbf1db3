"""Where each source is: a flag, else the user's pip or conda settings, else the client library's default."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from gpu_stack.catalog.naming import nvidia_address, source_facts
from gpu_stack.errors import InputError
from gpu_stack.sources.conda_settings import configured_channel
from gpu_stack.sources.pip_settings import pip_settings


class NetworkSettings(NamedTuple):
    cert: str | None
    proxy: str | None


@dataclass(frozen=True)
class Mirrors:
    # An address may hold a password, so none of them is in the repr.
    index_url: str | None = field(default=None, repr=False)
    conda_channel: str | None = field(default=None, repr=False)
    nvidia_url: str | None = field(default=None, repr=False)

    def check(self) -> None:
        """Refuses a malformed flag before any work begins. It reads no settings and makes no request."""
        if self.index_url:
            self.wheel_indexes()
        if self.conda_channel and self.conda_channel != source_facts("conda")["channel"]:
            self.channel()
        self.nvidia("")

    def wheel_indexes(self) -> list[str]:
        """The main index, then pip's extra ones. The flag names the only one."""
        if self.index_url:
            return [_address(self.index_url, "--index-url")]
        settings = pip_settings()
        main = _address(settings.get("index-url") or _default_index(), "pip's index-url")
        return [main, *(url.rstrip("/") for url in settings.get("extra-index-url", "").split() if "://" in url)]

    def channel(self) -> str:
        name: str = source_facts("conda")["channel"]
        if self.conda_channel and self.conda_channel != name:
            return _address(self.conda_channel, "--conda-channel")
        if configured := configured_channel(name):
            return _address(configured, f"conda's address for {name}")
        from rattler import Channel

        return Channel(name).base_url.rstrip("/")

    def nvidia(self, path: str) -> str:
        return f"{_address(self.nvidia_url, '--nvidia-url')}/{path}" if self.nvidia_url else nvidia_address(path)


def network_settings() -> NetworkSettings:
    settings = pip_settings()
    cert = settings.get("cert")
    return NetworkSettings(cert and os.path.expanduser(cert), settings.get("proxy"))


def _default_index() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT


def _address(text: str, origin: str) -> str:
    """An http, https or file address with no final slash. A folder's path will do too."""
    text = text.strip()
    if os.path.isdir(folder := os.path.expanduser(text)):
        return Path(os.path.abspath(folder)).as_uri().rstrip("/")
    try:
        parts = urlsplit(text)
        is_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if parts.scheme == "file" or (is_web and not re.search(r"[\s?#]", text)):
            return text.rstrip("/")
    except ValueError:
        pass
    # The text is not shown: in a malformed address we could not tell which part is the password.
    raise InputError(
        "bad-mirror",
        f"{origin} is neither a web address nor a folder that exists.",
        "Write it like https://mirror.example/path. In a password, write / as %2F, # as %23 and ? as %3F.",
    )
