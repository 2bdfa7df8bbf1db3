"""What is shown unasked, and what is left to --verbose."""

from dataclasses import replace

from gpu_stack import api
from gpu_stack.cli.reports import plan_lines, undo_lines
from gpu_stack.host.system import user_places
from gpu_stack.verify.child import Ending
from tests.support.in_process import run
from tests.support.indexes import publish, publish_onnxruntime, unset_pip_and_uv
from tests.support.mirror import STACK
from tests.support.requirements import needs_python_3_11, posix_only


def test_an_install_is_a_few_lines_and_nothing_is_lost(mirror, tmp_path):
    command = (*STACK, "--prefix", tmp_path / "cuda")
    details = ("runtime profile: cudart", "cuDNN 9.13.1: ", "Components: ", ".whl")
    assert all(each in run(*command, "--verbose", status=2).stdout for each in details)
    assert "cuDNN 9.13.1: " in run("plan", *command).stdout
    shown = run(*command, "--yes").stdout
    labels = [line[:10].strip() for line in shown.splitlines()[:8]]
    assert labels == ["Machine", "Install", "Why", "Into", "Seen by", "Download", "Licences", ""]
    assert "with no CUDA compiler" in shown
    logged = (user_places().state / "support.log").read_text("utf-8")
    assert all(each in logged and each not in shown for each in details)
    brief, full = run("verify").stdout, run("verify", "--verbose").stdout
    assert ("cudnn loads" in brief, "cudnn loads" in full) == (False, True)
    assert "skipped  gpu kernel" in brief
    assert f"Checks: {full.count('passed  ')} passed, " in brief


@posix_only("it is the same text, and making an environment is slow under Wine")
@needs_python_3_11
def test_added_packages_are_counted_but_a_replaced_one_is_named(mirror, tmp_path, monkeypatch):
    unset_pip_and_uv(monkeypatch)
    helpers, venv = [f"helper-{letter}" for letter in "abcde"], tmp_path / "v"
    for name in helpers:
        publish(mirror, name, "1.0")
    for version in ("1.26.4", "2.3.0"):
        publish(mirror, "numpy", version)
    publish_onnxruntime(mirror)
    project = tmp_path / "requirements.txt"
    command = (*STACK, "--for", project, "--venv", venv)
    project.write_text("onnxruntime==1.28.0\nnumpy<2")
    run(*command, "--yes")
    project.write_text("\n".join(["onnxruntime==1.28.0", "numpy>2", *helpers]))
    assert all(name in run("plan", *command, "--verbose").stdout for name in helpers)
    shown = run(*command, "--yes").stdout
    assert ("numpy  1.26.4 -> 2.3.0" in shown, "add 5 more" in shown, "helper-" in shown) == (True, True, False)
    assert "remove helper-e 1.0" in run("rollback", "--for", venv, "--verbose", status=2).stdout
    shown = run("rollback", "--for", venv, status=2).stdout
    assert ("put back numpy" in shown, "remove the 5 packages" in shown, "helper-" in shown) == (True, True, False)


def test_no_line_is_left_out_for_its_wording():
    plan = api.plan(api.Options(driver="580.95.05", gpu="8.9", for_="torch"))
    assert "supports Python" in " ".join(plan.selection.reasons)
    assert "supports Python" not in " ".join(plan_lines(plan, verbose=False))
    plan = replace(plan, selection=replace(plan.selection, reasons=("Components: these are left out.",)))
    assert "left out" in " ".join(plan_lines(plan, verbose=False))
    assert len(undo_lines([f"remove stack {number}" for number in range(9)], verbose=False)) == 9


def test_a_programs_long_complaint_is_cut_between_words():
    said = Ending("libcublasLt.so.13 " * 100, "it crashed").last_words
    assert said.startswith("it crashed: ... libcublasLt.so.13 ") and len(said) < 620
