"""With --venv: the change for each package whose version is settled, and the file that it is installed from."""

import io
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_stack.errors import DownloadError
from gpu_stack.host.files import make_folders, sha256_of
from gpu_stack.host.replacing import write_durably
from gpu_stack.model.artifacts import MADE_HERE, Artifact
from gpu_stack.model.packages import Distribution, PackageChange
from gpu_stack.model.project import Checksum
from gpu_stack.workflows.provider import ArtifactProvider


def changes_for(
    installed: Mapping[str, Distribution], wheels: Iterable[Artifact], leaving: Iterable[str]
) -> tuple[PackageChange, ...]:
    changes = [PackageChange(name, installed[name].version, "remove") for name in leaving]
    for wheel in wheels:
        old = installed[wheel.component].version if wheel.component in installed else None
        changes.append(PackageChange(wheel.component, wheel.version, "replace" if old else "add", old, wheel))
    return tuple(sorted(changes, key=lambda change: change.name))


def placeholder_wheel(name: str, version: str, build: str, provider: ArtifactProvider) -> Artifact:
    """With it `pip check` passes, and pip does not put the CPU build back over the files of the GPU build."""
    stem = f"{name.replace('-', '_')}-{version}"
    texts = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        f"Summary: An empty package from install-gpu-stack, which stands for {build}\nRequires-Dist: {build}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "".join(f"{stem}.dist-info/{file},,\n" for file in ("METADATA", "WHEEL", "RECORD")),
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as wheel:
        for file, text in texts.items():
            wheel.writestr(zipfile.ZipInfo(f"{stem}.dist-info/{file}"), text)
    path = provider.scratch / build / f"{stem}-py3-none-any.whl"
    make_folders(path.parent)
    write_durably(path, content.getvalue())
    return Artifact(name, version, MADE_HERE, path.name, path.stat().st_size, sha256_of(path), build, path)


@dataclass(frozen=True)
class Allowed:
    """The files that one project accepts for a package."""

    project: Path
    checksums: Sequence[Checksum]


def preferred(allowed: Sequence[Allowed]) -> list[Checksum]:
    """Those that every project has. With none, any will do to say which project refuses it."""
    every = [checksum for each in allowed for checksum in each.checksums]
    shared = {checksum.sha256 for checksum in every}
    shared.intersection_update(*({checksum.sha256 for checksum in each.checksums} for each in allowed))
    return [checksum for checksum in every if checksum.sha256 in shared] or every


def held_to_checksums(wheel: Artifact, allowed: Sequence[Allowed], provider: ArtifactProvider) -> Artifact:
    """The answer has one of each project's checksums, which the download is then held to."""
    for each in allowed:
        digests = {checksum.sha256 for checksum in each.checksums if checksum.file in ("", wheel.file)}
        if not wheel.sha256 and len(digests) == len(allowed) == 1:
            wheel = replace(wheel, sha256=min(digests))
        elif not wheel.sha256 and digests:
            # Only its bytes tell which of them it is.
            if provider.must_download(wheel):
                provider.progress.step(f"Fetching {wheel.file}, to compare it with the project's hashes")
            path = provider.fetch(wheel)
            wheel = replace(wheel, sha256=sha256_of(path), path=path)
        if wheel.sha256 not in digests:
            problem = f"has the SHA-256 {wheel.sha256}, which is not" if digests else "is not"
            raise DownloadError(
                "checksum-mismatch",
                f"{wheel.file} {problem} among those that {each.project.name} allows for {wheel.component}. "
                "Nothing was installed.",
                "If the hashes were taken for another Python, name it with --python. Otherwise the index serves other "
                "bytes than were locked: check the index, and lock again only if you trust it.",
            )
    return wheel
