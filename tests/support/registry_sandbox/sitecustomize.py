"""Points winreg at a test's private copy of the registry. Child processes find this module on PYTHONPATH."""

import os
import sys

VARIABLE = "TEST_REGISTRY_KEY"


def redirect():
    """While VARIABLE names a key of the user's, its subkeys `user` and `machine` stand in for the two hives."""
    import winreg

    # A child that imports the tests' helpers runs this file twice.
    if hasattr(winreg, VARIABLE):
        return
    setattr(winreg, VARIABLE, True)
    hives = {winreg.HKEY_CURRENT_USER: "user", winreg.HKEY_LOCAL_MACHINE: "machine"}

    def redirected(function):
        def call(key, sub_key, *arguments, **options):
            if isinstance(key, int) and key in hives and VARIABLE in os.environ:
                key, sub_key = winreg.HKEY_CURRENT_USER, "\\".join([os.environ[VARIABLE], hives[key], sub_key or ""])
            return function(key, sub_key, *arguments, **options)

        return call

    for name in ("OpenKey", "OpenKeyEx", "CreateKey", "CreateKeyEx", "DeleteKey", "DeleteKeyEx"):
        setattr(winreg, name, redirected(getattr(winreg, name)))


if sys.platform == "win32":
    redirect()
