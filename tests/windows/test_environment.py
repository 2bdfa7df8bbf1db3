"""The registry, terminals, names and long paths, through the command line."""

import os
import subprocess
import venv

import pytest

from gpu_stack.host import registry
from gpu_stack.host.files import long_path
from tests.support import packing
from tests.support.command import COMMAND, ask, run
from tests.support.layouts import cudnn_header, make_tree, named
from tests.support.mirror import MACHINE, STACK
from tests.support.snapshot import snapshot
from tests.windows.desktop import cudnn_loaded, libraries, new_terminal, python_prints, whole_registry, with_rules

LONG_PATH = ";".join(rf"%USERPROFILE%\工具\{number:0>42}" for number in range(50)) + ";"


@pytest.fixture
def prefix(mirror, tmp_path):
    return tmp_path / "张三 (cuda)"


@pytest.mark.parametrize("scope", ["user", "system"])
def test_a_path_of_3000_characters_comes_back_exactly(prefix, scope):
    assert len(LONG_PATH) == 3000
    registry.write_value(scope, "Path", registry.Value(LONG_PATH, registry.REG_EXPAND_SZ))
    before = whole_registry()
    assert "Restart open terminals and IDEs" in run(*STACK, "--prefix", prefix, "--env", scope, "--yes").text
    values = registry.read_values(scope)
    assert values["Path"] == (f"{prefix / 'bin'};{LONG_PATH}", registry.REG_EXPAND_SZ)
    assert values["CUDA_PATH"].text == values["CUDA_PATH_V13_0"].text == str(prefix)
    assert cudnn_loaded("cudnn64_9.dll", new_terminal()) == (91301, prefix / "bin")
    ask("uninstall", "--prefix", prefix)
    assert whole_registry() == before


def test_a_rival_on_the_machines_path_is_named_and_run_comes_first(prefix, tmp_path):
    make_tree(tmp_path, libraries("rival", "9.10.2", "cudnn") | named("PhysX/cudart64_65.dll", "System32/nvcuda.dll"))
    folders = ";".join(str(tmp_path / name) for name in ("System32", "PhysX", "rival"))
    registry.write_value("system", "Path", registry.Value(folders))
    (warning,) = [each for each in ask(*STACK, "--prefix", prefix)["findings"] if each["code"] == "path-outranked"]
    assert warning["message"].startswith(f"{tmp_path / 'rival'} holds cudnn64_9.dll")
    assert cudnn_loaded("cudnn64_9.dll", new_terminal())[0] == 91002
    code = "import ctypes; print(ctypes.CDLL('cudnn64_9.dll', winmode=0).cudnnGetVersion())"
    assert run("run", "--", COMMAND[0], "-c", code, env=new_terminal()).stdout == "91301\n"


def test_env_for_cmd_reaches_the_next_program(prefix, tmp_path):
    ask(*STACK, "--prefix", prefix, "--env", "none")
    try:
        prefix.name.encode("oem")
    except UnicodeEncodeError:
        assert "code page" in run("env", "--shell", "cmd", "--prefix", prefix, status=2).stderr
        return
    (tmp_path / "load.py").write_text("import ctypes; print(ctypes.CDLL('cudnn64_9.dll', winmode=0).cudnnGetVersion())")
    ours = subprocess.list2cmdline([*COMMAND, "env", "--shell", "cmd", "--prefix", str(prefix)])
    line = f'{ours} > cuda.bat && call cuda.bat && "{COMMAND[0]}" load.py'
    assert subprocess.check_output(line, shell=True, cwd=tmp_path).strip() == b"91301"


def test_env_python_needs_neither_path_nor_the_registry(prefix, tmp_path):
    venv.create(tmp_path / "环境")
    before = whole_registry()
    ask(*STACK, "--prefix", prefix, "--for", tmp_path / "环境", "--env", "python")
    # Without winmode, ctypes ignores PATH, as the loading of extension modules does.
    code = "import ctypes; print(ctypes.CDLL('cudnn64_9.dll').cudnnGetVersion())"
    assert python_prints(code, environ=os.environ, python=tmp_path / "环境" / "Scripts" / "python.exe") == 91301
    assert whole_registry() == before


def test_names_outside_the_code_page_survive_output_to_a_pipe(mirror, tmp_path):
    prefix = tmp_path / "张三 ✓ é 한"
    run(*STACK, "--prefix", prefix, "--yes", "--verbose")
    for command in ("list", "history", "verify", "detect"):
        assert run(command).stdout
    assert run("env", "--shell", "powershell").stdout.isascii()
    assert ask("list")["stacks"][0]["prefix"] == str(prefix)
    assert cudnn_loaded("cudnn64_9.dll", new_terminal()) == (91301, prefix / "bin")


def test_files_past_260_characters_need_no_long_path_policy(mirror, tmp_path):
    toolkit = {"include/cuda.h": "#define CUDA_VERSION 13000\n", **libraries("bin", "13.0.2", "cudart", "cublas")}
    prefix = make_tree(tmp_path / ("p" * max(1, 200 - len(str(tmp_path)))), toolkit)
    before = snapshot(prefix)
    header = f"include/{'cudnn_' * 15}.h"
    top = "cudnn-windows-x86_64-9.13.1.26_cuda13-archive"
    files = {f"{top}/include/cudnn_version.h": cudnn_header("9.13.1"), f"{top}/{header}": "deep"}
    (archive := tmp_path / "cudnn.zip").write_bytes(
        packing.zip_archive(files | libraries(f"{top}/bin", "9.13.1", "cudnn"))
    )
    limited = with_rules(TEST_MAX_PATH="260")
    stack = (*MACHINE, "--archive", archive)
    ask(*stack, "--prefix", prefix, env=limited)
    assert os.path.isfile(long_path(prefix / header))
    assert not ask(*stack, "--prefix", prefix, env=limited)["changed"]
    assert ask("verify", env=limited)["findings"] == []
    ask("uninstall", env=limited)
    assert snapshot(prefix) == before
