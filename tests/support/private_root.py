"""A mount namespace in which we are root, and whatever is written to /etc or /opt goes to memory."""

import contextlib
import os
import subprocess
from pathlib import Path

from tests.support.requirements import require_program, unavailable

# The folders that are made beforehand become ours, so a user who is not root may write in them too.
_SET_UP = """
set -eu
mount -t tmpfs none "$1"
cd "$1"
mkdir -p changed/etc/profile.d changed/etc/ld.so.conf.d changed/opt work/etc work/opt
[ ! -d /etc/fish/conf.d ] || mkdir -p changed/etc/fish/conf.d
# A container mounts these one by one, and an overlay would hide them.
cp /etc/hosts /etc/resolv.conf changed/etc
for top in etc opt; do
    mount -t overlay none -o "lowerdir=/$top,upperdir=changed/$top,workdir=work/$top" /$top
done
[ ! -d /var/cache/ldconfig ] || mount -t tmpfs none /var/cache/ldconfig
echo ready
read -r _
"""
_SUDO = '#!/bin/sh\nexec "$@"\n'


class PrivateRoot:
    def __init__(self, pid, scratch):
        self._pid = pid
        self._scratch = scratch
        self.folder = scratch / "work"
        """Where commands run. It is the same inside and outside."""
        self.changes = self.path(scratch / "layers" / "changed")
        """Holds all that differs from the real /etc and /opt."""

    def path(self, inside):
        return Path(f"/proc/{self._pid}/root{inside}")

    def run(self, *command, **variables):
        """The output of a command, which has to succeed."""
        enter = [require_program("nsenter"), f"--target={self._pid}", "--user", "--mount", "--preserve-credentials"]
        environ = {**os.environ, **variables}
        environ["PATH"] = f"{self._scratch / 'bin'}:{environ['PATH']}:/usr/sbin:/sbin"
        command = [*enter, "env", "--chdir", self.folder, *command]
        done = subprocess.run(command, env=environ, input="", capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@contextlib.contextmanager
def private_root(scratch):
    for name in ("layers", "work", "bin"):
        (scratch / name).mkdir(parents=True)
    # We are root already, and the real sudo does not work in a user namespace.
    (scratch / "bin" / "sudo").write_text(_SUDO)
    (scratch / "bin" / "sudo").chmod(0o755)
    command = [require_program("unshare"), "--map-root-user", "--mount", "sh", "-c", _SET_UP, "sh", scratch / "layers"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout.readline() != b"ready\n":
            unavailable("this user cannot mount overlays on /etc and /opt in a private namespace")
        yield PrivateRoot(holder.pid, scratch)
