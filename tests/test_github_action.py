"""The action's own steps, on a stand-in runner. tests/real/large also lets it set up its private environment."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from installer.scripts import Script
from installer.utils import get_launcher_kind

from gpu_stack.cli.grammar import options_of
from tests.support.github_runner import Job, StepFailed, load
from tests.support.indexes import publish, publish_onnxruntime, unset_pip_and_uv
from tests.support.pages import examples, page_text
from tests.support.real import CHECKOUT
from tests.support.requirements import ON_WINDOWS, needs_python_3_11, posix_only, require_program

ACTION = load(CHECKOUT / "scripts/github-action/action.yml")
MACHINE = {"accept-licences": "true", "driver": "580.95.05", "gpu": "RTX 4090"}
STACK = MACHINE | {"cuda": "13.0.2", "cudnn": "9.13.1", "profile": "runtime", "only": "cudart\ncudnn\n"}
once_is_enough = posix_only("the first test covers what differs on Windows")


@pytest.fixture
def action(tmp_path):
    """A clone whose private environment is ready, and starts the command under test."""
    clone = tmp_path.resolve() / "a clone"
    shutil.copytree(CHECKOUT / "scripts", clone / "scripts")
    (clone / "pyproject.toml").touch()
    programs = clone / ".venv-run" / ("Scripts" if ON_WINDOWS else "bin")
    programs.mkdir(parents=True)
    (programs.parent / "installed").write_text(hashlib.sha256(os.fsencode(programs.parent)).hexdigest())
    script = Script("install-gpu-stack", "gpu_stack.cli", "main", "console")
    name, content = script.generate(sys.executable, get_launcher_kind())
    (programs / name).write_bytes(content)
    (programs / name).chmod(0o755)
    return clone / "scripts" / "github-action"


def new_job(tmp_path):
    return Job(tmp_path / "work", tmp_path / "temp", tmp_path / "caches")


def test_later_steps_get_the_stack_and_an_input_stays_text(action, mirror, tmp_path):
    job = new_job(tmp_path)
    name = "-张三's $(touch x) `touch y`"
    outputs = job.use(action, STACK | {"prefix": name})
    prefix = job.workspace / name
    assert os.listdir(job.workspace) == [name]
    assert (outputs["prefix"], outputs["cuda"], outputs["cudnn"]) == (str(prefix), "13.0.2", "9.13.1")
    assert (json.loads(outputs["versions"]), outputs["cache-hit"]) == ({"cuda": "13.0.2", "cudnn": "9.13.1"}, "false")
    assert job.environ["CUDA_PATH"] == str(prefix)
    assert job.environ["PATH" if ON_WINDOWS else "LD_LIBRARY_PATH"].startswith(str(prefix))
    assert "docs.nvidia.com/cuda/eula" in job.log
    assert Path(outputs["command"]).is_file()
    assert "(--env none)" in job.log


@once_is_enough
def test_the_next_job_downloads_nothing_unless_the_plan_differs(action, mirror, tmp_path):
    new_job(tmp_path).use(action, STACK | {"prefix": "cuda"})
    shutil.rmtree(tmp_path / "temp")
    mirror.requests.clear()
    job = new_job(tmp_path)
    outputs = job.use(action, STACK | {"cuda": "13.0.2 ", "prefix": "elsewhere", "export": "false"})
    assert (outputs["cache-hit"], mirror.requests, "CUDA_PATH" in job.environ) == ("true", [], False)
    assert job.use(action, STACK | {"cudnn": "9.12.0"})["cache-hit"] == "false"
    assert len(os.listdir(job.caches)) == 2


@once_is_enough
@needs_python_3_11
def test_later_steps_run_in_the_venv(action, mirror, tmp_path, monkeypatch):
    unset_pip_and_uv(monkeypatch)
    publish(mirror, "numpy", "2.3.0")
    publish_onnxruntime(mirror)
    job = new_job(tmp_path)
    outputs = job.use(action, STACK | {"for": "onnxruntime>=1.28,<1.29\n", "venv": ".venv", "cache": "false"})
    assert outputs["venv"] == job.environ["VIRTUAL_ENV"] == str(job.workspace / ".venv")
    job.run([{"shell": "bash", "run": "python -c 'import onnxruntime as o; print(o.get_available_providers())'"}])
    assert "CUDAExecutionProvider" in job.log.splitlines()[-1]
    assert os.listdir(job.caches) == []


@once_is_enough
def test_a_framework_that_brings_its_own_cuda_leaves_the_outputs_empty(action, mirror, tmp_path):
    job = new_job(tmp_path)
    outputs = job.use(action, MACHINE | {"for": "torch"})
    assert (outputs["prefix"], outputs["cuda"], outputs["versions"], os.listdir(job.caches)) == ("", "", "{}", [])
    assert "pip install" in job.log


@once_is_enough
@pytest.mark.parametrize(
    ("inputs", "status", "said"),
    [
        ({"accept-licences": ""}, 2, "accept-licences: true.\nNVIDIA CUDA EULA: https://"),
        ({"cache": "maybe"}, 2, "The input cache is 'maybe'. Set it to true or false."),
        ({"driver": "470.57.02", "gpu": "8.6"}, 3, "needs driver 580"),
        ({"cuda": '13"; touch x #%0A'}, 2, "touch x #%"),
    ],
)
def test_a_refusal_is_one_annotation_and_changes_nothing(action, mirror, tmp_path, inputs, status, said):
    job = new_job(tmp_path)
    with pytest.raises(StepFailed) as failure:
        job.use(action, STACK | inputs)
    exit_status, message = failure.value.args
    assert (exit_status, mirror.requests, os.listdir(job.workspace)) == (status, [], [])
    assert said in message


def test_the_inputs_are_options_that_the_page_lists_and_no_script_holds_one():
    own = {"accept-licences", "cache", "export"}
    assert ACTION["inputs"].keys() - own <= {option.name for option in options_of("install")}
    cells = re.findall(r"^\| (`[^|]+)\|", page_text("github-action"), re.MULTILINE)
    assert set(re.findall(r"[a-z-]+", " ".join(cells))) == {*ACTION["inputs"], *ACTION["outputs"]}
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])


@once_is_enough
def test_actionlint_accepts_the_steps_and_the_pages_examples(action):
    """actionlint reads only an action's inputs and outputs, so it gets the steps as a workflow's."""
    clone, inputs = action.parents[1], {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: each["value"] for name, each in ACTION["outputs"].items()}
    jobs = {"action": {"steps": ACTION["runs"]["steps"], "outputs": outputs}}
    for index, example in enumerate(examples("github-action")):
        text = example.text.replace("OWNER/install-gpu-stack/", "./").replace("github-action@COMMIT", "github-action")
        jobs[f"example-{index}"] = yaml.safe_load(text)
    jobs = {name: {"runs-on": "ubuntu-24.04", **job} for name, job in jobs.items()}
    workflows = Path(shutil.copytree(CHECKOUT / ".github", clone / ".github"), "workflows")
    (workflows / "steps.yml").write_text(yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": jobs}))
    (clone / ".git").mkdir()
    done = subprocess.run([require_program("actionlint")], cwd=clone, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
