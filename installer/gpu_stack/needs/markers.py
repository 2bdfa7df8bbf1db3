"""Decides a requirement's environment marker for the target system, which may not be this one."""

from gpu_stack.model.platform import Platform

_WINDOWS = {"os_name": "nt", "sys_platform": "win32", "platform_system": "Windows", "platform_machine": "AMD64"}
_LINUX = {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux"}


def applies(marker: str, platform: Platform) -> bool:
    """The Python is taken to be the one that runs us. A marker that cannot be decided counts as true."""
    if not marker.strip():
        return True
    from packaging.markers import Marker

    facts = {"platform_machine": platform.arch} | (_WINDOWS if platform.is_windows else _LINUX)
    try:
        return Marker(marker.strip()).evaluate(facts)
    except (KeyError, ValueError):
        return True
