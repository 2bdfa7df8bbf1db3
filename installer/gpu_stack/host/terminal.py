"""What kind of terminal a stream is, if any."""

import os
import sys
from typing import TextIO

if sys.platform == "win32":
    _VIRTUAL_TERMINAL_PROCESSING = 0x4

    def _console_mode(stream: TextIO, add: int = 0) -> bool:
        import ctypes
        import msvcrt

        handle, mode = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno())), ctypes.c_ulong()
        kernel32 = ctypes.WinDLL("kernel32")
        if not kernel32.GetConsoleMode(handle, ctypes.byref(mode)):
            return False
        return not add or bool(kernel32.SetConsoleMode(handle, mode.value | add))

    def is_terminal(stream: TextIO | None) -> bool:
        # NUL passes for a terminal too, but it has no console mode.
        return stream is not None and stream.isatty() and _console_mode(stream)

    def shows_colour(stream: TextIO) -> bool:
        return stream.isatty() and _console_mode(stream, add=_VIRTUAL_TERMINAL_PROCESSING)

else:

    def is_terminal(stream: TextIO | None) -> bool:
        return stream is not None and stream.isatty()

    def shows_colour(stream: TextIO) -> bool:
        return stream.isatty() and os.environ.get("TERM") != "dumb"
