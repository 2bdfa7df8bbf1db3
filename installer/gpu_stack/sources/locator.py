"""Finds an artifact's address on the mirrors in use. Only a wheel needs a request: its project's page."""

from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote

from gpu_stack.errors import DownloadError
from gpu_stack.fetch.session import redact
from gpu_stack.model.artifacts import Artifact
from gpu_stack.sources.mirrors import Mirrors

if TYPE_CHECKING:
    import requests


class Locator:
    """Any thread may use it. A source's settings are read, and its client imported, only when it is needed."""

    def __init__(self, mirrors: Mirrors, session: "requests.Session") -> None:
        self._mirrors = mirrors
        self._session = session

    def url(self, artifact: Artifact) -> str:
        path = quote(f"{artifact.location}/{artifact.file}".lstrip("/"), safe="/+!")
        if artifact.source == "wheels":
            return self._wheel_url(artifact)
        if artifact.source == "conda":
            return f"{self._channel}/{path}"
        if artifact.source == "nvidia":
            return self._mirrors.nvidia(path)
        raise DownloadError(
            "no-download", f"{artifact.file} cannot be downloaded for you.", "Fetch it, and give it with --archive."
        )

    @cached_property
    def _channel(self) -> str:
        return self._mirrors.channel()

    @cached_property
    def _indexes(self) -> list[str]:
        return self._mirrors.wheel_indexes()

    def _wheel_url(self, artifact: Artifact) -> str:
        from gpu_stack.sources.index import INDEX_REMEDY, WheelIndex

        project = artifact.location or artifact.file.partition("-")[0]
        failures: list[DownloadError] = []
        for index in self._indexes:
            try:
                if url := WheelIndex(index, self._session).url_of(project, artifact.file):
                    return url
                message = f"The index at {redact(index)} does not list {artifact.file}."
                failures.append(DownloadError("file-not-listed", message, INDEX_REMEDY))
            except DownloadError as error:
                failures.append(error)
        raise failures[0]
