"""A real install of CUDA 13 and cuDNN, killed with SIGKILL at ten random moments."""

import random
import shutil
import subprocess
import time

from gpu_stack.transaction.state import read_state
from tests.support.command import COMMAND, ask
from tests.support.mirror import home_snapshot
from tests.support.real import CUDA_13
from tests.support.snapshot import snapshot

KILLS = 10


def test_the_next_run_rolls_back_or_completes(tmp_path, home):
    (home / ".bashrc").write_text("alias ll='ls -l'")
    prefix = tmp_path / "cuda"
    install = (*CUDA_13, "--prefix", str(prefix))

    def state():
        # The block in a shell file names its transaction, so only its presence is compared.
        return snapshot(prefix, ignore=[".gpu-stack"]), (home / ".bashrc").read_text().count(str(prefix)) > 0

    def timed_install():
        began = time.monotonic()
        ask(*install)
        return time.monotonic() - began

    before = home_snapshot()
    ask(*install)
    after = state()
    ask("uninstall")
    seconds = timed_install()
    ask("uninstall")
    moments, kills = random.Random(5), 0
    while kills < KILLS:
        with subprocess.Popen([*COMMAND, *install, "--yes", "--quiet"]) as process:
            # One in each tenth of the run.
            moment = seconds * (kills + moments.random()) / KILLS
            time.sleep(moment)
            process.kill()
        if process.returncode == 0:
            seconds *= 0.95
            ask("uninstall")
            continue
        kills += 1
        reached = [[*logged.log.records][-1:] for logged in read_state(prefix).transactions]
        completes = kills % 2 == 0 or bool(read_state(prefix).live)
        print(f"killed at {moment:.2f} s, after {reached}: {'completed' if completes else 'rolled back'}")
        if completes:
            ask(*install)
            assert state() == after
        ask("uninstall" if completes else "rollback")
        assert (prefix.exists(), home_snapshot()) == (False, before)
    shutil.rmtree(tmp_path)
