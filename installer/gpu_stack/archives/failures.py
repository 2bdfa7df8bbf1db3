"""Says what is wrong with an archive, naming it."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpu_stack.archives.formats import what_it_is
from gpu_stack.archives.member import Damaged, Encrypted, Unsafe
from gpu_stack.errors import InputError


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        raise InputError(
            "damaged-archive",
            f"{name} is damaged or incomplete: {error}.",
            "Download it again, and let the download finish.",
        ) from error
    except Unsafe as error:
        raise InputError(
            "unsafe-archive",
            f"{name} is refused: {error}.",
            "NVIDIA's own archives hold nothing of the kind. Get the file again from NVIDIA.",
        ) from error
    except Encrypted as error:
        raise InputError(
            "encrypted-archive",
            f"{name} is protected by a password.",
            "Unpack it yourself and give the folder to --archive, or use NVIDIA's own file, which has no password.",
        ) from error
    except OSError as error:
        raise InputError(
            "unreadable-file",
            f"Cannot read {name}: {error.strerror or error}.",
            "Check the path and its permissions.",
        ) from error


def not_an_archive(name: str, head: bytes) -> InputError:
    return InputError(
        "not-an-archive",
        f"{name} is {what_it_is(head)}.",
        "Download the archive itself again, in a browser if it needs a login. These forms work: "
        ".zip, .tgz, .tar.xz, .7z, .deb, .run, .exe, a wheel, a conda package or an unpacked folder.",
    )
