"""Logs that no rule quotes.

reports.jsonl has machine output from public bug reports, each with its source. `cause` is how its thread ended, which
the findings do not always name. The .txt files have one log a line, written from memory.
All the labels are model-labelled.
"""

import json
import random
import re
from io import BytesIO
from pathlib import Path

import pytest

from gpu_stack.doctor.logs.clues import Excerpt
from gpu_stack.doctor.logs.diagnosis import diagnose_log
from gpu_stack.doctor.logs.matching import WordFilter
from gpu_stack.doctor.logs.reading import plain
from gpu_stack.doctor.logs.rules import all_rules
from gpu_stack.doctor.logs.statuses import status_in, statuses_by_name
from gpu_stack.model.findings import has_error
from gpu_stack.model.machine import Machine
from gpu_stack.model.options import Options
from gpu_stack.model.platform import LINUX
from gpu_stack.tables import load_manifest


def lines_of(name):
    return Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()


def test_public_reports(diagnose):
    reports = [json.loads(line) for line in lines_of("reports.jsonl")]
    found = (diagnose(each["log"], **{"driver": None, "gpu": None} | each["machine"]) for each in reports)
    given = [{finding.code: finding.needs for finding in findings} for findings in found]
    assert [(each["source"], got) for each, got in zip(reports, given, strict=True) if got != each["findings"]] == []


def test_a_fault_is_known_in_any_programs_words(diagnose):
    rows = [line.replace("\\n", "\n").split(" | ", 1) for line in lines_of("wordings.txt")]
    given = {log: [(each.code, each.severity) for each in diagnose(log, gpu="8.6")] for _, log in rows}
    assert given == {log: [(code, "error")] for code, log in rows}


def test_clean_logs_and_mere_warnings_are_no_error(diagnose):
    logs = [line.replace("\\n", "\n") for line in lines_of("quiet.txt")]
    assert [log for log in logs if has_error(diagnose(log, gpu="8.6"))] == []


def test_every_status_is_read_by_name_text_and_number_and_has_a_rule():
    assert {status.code for status in statuses_by_name().values()} <= {rule.code for rule in all_rules()}
    for library in load_manifest("diagnoses/statuses")["libraries"].values():
        for row in library["statuses"]:
            words = [*row["names"], *row.get("texts", ()), *({row["number"]} - {127})]  # 127 is the loader's.
            for said in words:
                assert status_in(f"{library['title']} error: {said}").code == row["code"], said


def test_every_pattern_compiles_and_finds_nothing_in_an_empty_line():
    assert [
        each.text for rule in all_rules() for each in (*rule.general, *rule.of_failures) if list(each.find(""))
    ] == []


@pytest.mark.parametrize(
    ("log", "said"),
    [
        ("CUDA error 209 at kernel.cu:3\nDevice 0: GeForce GTX 1080, compute capability 6.1", "sm_61"),
        ("torch 1.7.1+cu102 on an RTX 3090\nRuntimeError: cuDNN error: CUDNN_STATUS_MAPPING_ERROR", "CUDA 10.2"),
        ("ImportError: /x/xformers/_C.so: undefined symbol: _ZNK2at6Tensor4sizeEl", "extension is xformers"),
        ("cudaGetDeviceCount returned 35", "error 35, cudaErrorInsufficientDriver"),
    ],
)
def test_nearby_lines_supply_the_facts(log, said):
    (finding,) = diagnose_log(BytesIO(log.encode()), Machine(LINUX), Options())
    assert said in f"{finding.message} {finding.remedy}" and not finding.needs


def test_an_error_is_read_among_many_other_lines(diagnose):
    steps = "".join(f"step {number:x}g{'x' * (number % 90)} on cuda:0\n" for number in range(6000))
    assert diagnose(f"{steps}Error: CudaError(InsufficientDriver)\n{steps}")[0].code == "driver-too-old"


def test_the_environment_tells_what_the_log_does_not(diagnose, tmp_path):
    site = tmp_path / "lib/python3.12/site-packages"
    (site / "onnxruntime-1.20.1.dist-info").mkdir(parents=True)
    (site / "onnxruntime-1.20.1.dist-info/METADATA").write_text("Name: onnxruntime\nVersion: 1.20.1\n")
    (tmp_path / "pyvenv.cfg").write_text("version = 3.12.1\n")
    log = "WARNING: no GPU detected, will be using CPU"
    assert diagnose(log)[0].code == "no-gpu-visible"
    (finding,) = diagnose(log, for_=[str(tmp_path)])
    assert finding.code == "cpu-build" and "onnxruntime 1.20.1" in finding.message


@pytest.mark.parametrize(("word", "variable"), [("linux", "LD_LIBRARY_PATH"), ("Windows", " PATH")])
def test_a_systems_name_alone_is_its_x86_64_platform(diagnose, word, variable):
    log = "CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH"
    assert diagnose(log, platform=word) == diagnose(log, platform=f"{word}-x86_64")
    assert variable in diagnose(log, platform=word)[0].remedy


@pytest.mark.parametrize("gpu", ["3.0", "7.5", "12.0"])
def test_a_log_with_nothing_about_gpus_is_not_recognised(diagnose, gpu):
    logs = [line.replace("\\n", "\n") for line in lines_of("unrelated.txt")]
    found = [each for log in logs for each in diagnose(log, driver="580.95.05", gpu=gpu)]
    assert {(each.code, each.severity, each.fix) for each in found} == {("log-not-recognised", "info", None)}


def test_a_failed_stage_is_an_error_only_where_the_log_speaks_of_a_gpu(diagnose):
    log = "error: command 'gcc' failed with exit status 1"
    (unsure,), (sure,) = diagnose(log), diagnose(f"building 'apex.fused' extension\n{log}")
    assert (unsure.code, sure.code, sure.severity) == ("log-not-recognised", "build-failed", "error")
    assert "If it comes from a GPU program" in unsure.message and unsure.remedy == sure.remedy
    assert "The log names apex" in sure.message


def test_a_stage_asks_for_no_install():
    stages = [rule for rule in all_rules() if rule.last_resort]
    assert stages and not any(each.needs or each.fix is not None for rule in stages for each in rule.readings)


@pytest.mark.parametrize(
    ("log", "said"),
    [
        ("CUDA failure 35: CUDA driver version is insufficient for CUDA runtime version", "no NVIDIA GPU"),
        ("spconv/algo.py\nValueError: don't compiled with cuda", "cumm"),
        ("AttributeError: module 'cupy' has no attribute 'scatter_add'", "does not fit is cupy"),
        ("ptxas fatal : Unsupported .version 8.5; current version is '7.5'", "ptxas from an older toolkit"),
        ("cudaErrorOperatingSystem in cudaGraphicsGLRegisterBuffer", "plug the monitor"),
        ("in forward\nRuntimeError: CUDA error: unknown error", "memory that ran out"),
    ],
)
def test_the_other_causes_of_a_common_error_are_named(diagnose, log, said):
    (finding,) = diagnose(log, driver=None, gpu=None)
    assert said in f"{finding.message} {finding.remedy}" and not finding.needs


@pytest.mark.parametrize(
    ("log", "driver", "gpu", "first"),
    [
        ("CUBLAS_STATUS_EXECUTION_FAILED", "580.95.05", "12.0", "CUDA 12.8 or newer"),
        ("CUDA error: invalid argument", None, "3.0", "CUDA 11.0 dropped"),
        ("CURAND_STATUS_INITIALIZATION_FAILED", "396.54", "6.1", "only up to CUDA 9.2"),
        ("CURAND_STATUS_INITIALIZATION_FAILED", "560.35.05", "8.6", "free GPU memory"),
        ("No GPU found", "455.45.01", "6.1", "only up to CUDA 11.1"),
        ("This kernel requires compute capability 7.0", None, "8.6", "driver that is too old"),
        ("This kernel requires compute capability 7.0", None, "6.1", "GPU is too old"),
        ("CUDA out of memory. Tried to allocate 26.00 MiB; 21.48 GiB is free", None, None, "extension"),
        ("CUDA out of memory. Tried to allocate 66000.00 GiB; 1.00 GiB free", None, None, "extension"),
        ("CUDA out of memory. Tried to allocate 26.00 MiB; 10.00 MiB free", None, None, "too large"),
        ("a.cu:1:10: fatal error: glm/glm.hpp: No such file or directory", None, None, "glm/glm.hpp"),
        ("LINK : fatal error LNK1181: cannot open input file 'mycuda.lib'", None, None, "library mycuda"),
        ("CUDA out of memory. Tried to allocate 36.00 GiB (GPU 0; 24.00 GiB total", None, None, "the whole GPU"),
        ("/usr/include/bits/floatn.h(61): error: invalid argument\nnvcc failed with exit 1", None, None, "too new"),
        ("a.cu(3): error: expected an expression\n/usr/local/cuda-10.2/bin", None, None, "a line of a.cu"),
        ("nvcc error : 'ptxas' died due to signal 11", None, None, "compiler itself crashed"),
        ("a.cu(3): error: no instance of overloaded function atomicAdd matches", None, "6.1", "lacks it"),
        ("CUDA Toolkit 12.8, Driver 12.4\nSegmentation fault", None, None, "only up to CUDA 12.4"),
        ("error in my_im2col_cuda: invalid device function", None, None, "my_im2col_cuda belongs"),
        ("ImportError: cannot import name 'redirect' from 'numba.cuda.utils'", None, None, "name is redirect"),
    ],
)
def test_the_numbers_and_names_at_hand_decide_the_first_cause(diagnose, log, driver, gpu, first):
    (finding,) = diagnose(log, driver=driver, gpu=gpu)
    assert first in finding.message.partition("(2)")[0]


@pytest.mark.parametrize(
    ("log", "said"),
    [
        ("WARNING[XFORMERS]: xFormers can't load C++/CUDA extensions", "extension is xformers."),
        ("FLASH_ATTN_2_cuda.so: undefined symbol: _ZN3c104cuda9SetDeviceEi", "--no-binary flash-attn flash-attn`"),
        ("apex/_C.so: undefined symbol: _ZN3c104cuda9SetDeviceEi", "--no-build-isolation .`"),
        ("File site-packages/torch/cuda/a.py\nValueError: bad", "inside torch,"),
        ("CUBLAS_STATUS_EXECUTION_FAILED", ". The GPU (compute capability 9.0) needs"),
    ],
)
def test_names_are_written_properly(diagnose, log, said):
    (finding,) = diagnose(log, gpu="9.0")
    assert said in f"{finding.message} {finding.remedy}"


def test_only_the_ends_of_a_few_very_long_lines_are_read_closely(diagnose):
    log = "".join(f"{letter} {'cuda step 1 ' * 400}{letter}\n" for letter in "ghijklmnopqrstuvwxyz")
    excerpt = Excerpt()
    list(excerpt.taken_from([log]))
    assert sum(len(line) for line, _ in excerpt.lines()) < 6000
    assert diagnose(f"{log.rstrip()} Error: CudaError(NoDevice)")[0].code == "no-gpu-visible"


@pytest.mark.parametrize(
    ("log", "driver", "code"),
    [
        ("Insufficient NVIDIA driver version, Required 450.80, Installed 0.0", "470.57.02", "driver-misjudged"),
        ("Insufficient NVIDIA driver version, Required 525.60, Installed 470.57", "470.57.02", "driver-too-old"),
        ("The NVIDIA driver is too old: this needs a newer one, found 470.57", "470.57.02", "driver-too-old"),
        ("torch 2.1.0+cu118\ncudaErrorInsufficientDriver", "560.35.05", "driver-misjudged"),
        ("torch 2.1.0+cu121\ncudaErrorInsufficientDriver", "470.57.02", "driver-too-old"),
        ("CUDNN_STATUS_EXECUTION_FAILED", None, "cudnn-failed"),
        ("2023-05-20 20:06:28 CUDNN_STATUS_EXECUTION_FAILED", "575.57.08", "cudnn-failed"),
    ],
)
def test_a_cure_has_to_agree_with_the_versions_and_dates(diagnose, log, driver, code):
    assert [(each.code, each.needs) for each in diagnose(log, driver=driver, gpu="6.1")] == [(code, {})]


def test_a_source_that_is_left_out_is_not_blamed_on_the_machine(diagnose):
    log = "Could not load dynamic library cudnn64_7.dll"
    (finding,) = diagnose(log, driver="461.33", gpu="6.1", platform="windows", source=["wheels", "conda"])
    assert "--source wheels,conda,nvidia" in finding.remedy and "--archive" in finding.remedy
    assert "cannot run" not in finding.remedy and finding.fix is None


def test_the_word_filter_drops_most_patterns_and_none_that_matches():
    patterns = [each for rule in all_rules() for each in (*rule.general, *rule.of_failures)]
    for row in lines_of("wordings.txt"):
        line = plain(row.split(" | ", 1)[1].split("\\n")[-1])
        words = WordFilter(line)
        dropped = [each for each in patterns if not words.admits(each.text)]
        assert len(dropped) > len(patterns) / 2
        assert [each.text for each in dropped if any(each.find(line))] == [], line


@pytest.mark.parametrize(
    "label",
    [
        "[rank3]: ",
        "#12 3.456 ",
        "app-1  | ",
        "E   ",
        "(Worker pid=12) ",
        "Mar  1 10:22:33 host app[12]: ",
        "stderr: ",
    ],
)
@pytest.mark.parametrize(
    "log",
    [
        "CUDA disabled (no device)",
        "The detected CUDA version (11.8) mismatches the version that was used to compile\nPyTorch (12.1).",
        "Using device: cuda\nKeyError: 'gpu'",
    ],
    ids=["start of a line", "two lines", "no fault"],
)
def test_a_launchers_label_on_each_line_changes_nothing(diagnose, label, log):
    assert diagnose(label + log.replace("\n", f"\n{label}"), driver=None) == diagnose(log, driver=None)


def test_a_package_that_only_passed_the_call_on_is_not_blamed(diagnose):
    log = 'File "/e/lib/site-packages/torch/nn/module.py", line 3\nFile "/home/user/ops.py", line 9\n'
    assert diagnose(f"{log}NameError: name '_C' is not defined")[0].code == "extension-not-built"


def test_odd_letters_and_numbers_raise_nothing(diagnose):
    """Case is ignored in matching, so a Turkish i, a long s or a Kelvin sign passes for its ASCII letter."""
    chance = random.Random(1)
    letters = str.maketrans({"i": "\u0131", "I": "\u0130", "s": "\u017f", "K": "\u212a", "k": "\u212a"})
    numbers = ["0", "00", "1", "999999", "9" * 30, "9" * 5000, "\u0663", "\u00b2", "1.", "0.0"]
    memory = "CUDA out of memory. Tried to allocate 2.00 G\u0131B (GPU 0; 1.00 \u212a\u0130B total; 9.00 M\u0131B free"
    assert diagnose(memory)[0].code == "out-of-memory"
    for line in chance.sample(lines_of("reports.jsonl"), 60):
        log = json.loads(line)["log"]
        log = re.sub("[0-9]+", lambda old: chance.choice(numbers) if chance.random() < 0.3 else old[0], log)
        log = "".join(each.translate(letters) if chance.random() < 0.03 else each for each in log)
        assert diagnose(log, driver=None, gpu=None)


@pytest.mark.parametrize(
    "notice",
    [
        "W tensorflow/dso_loader.cc:64] Could not load dynamic library 'libcudart.so.11.0'; dlerror: not found",
        "WARNING[XFORMERS]: xFormers can't load C++/CUDA extensions.",
    ],
    ids=["tensorflow", "xformers"],
)
def test_another_packages_notice_does_not_hide_the_error(diagnose, notice):
    error, warning = diagnose(f"{notice}\nRuntimeError: CUDA error: invalid argument")
    assert (error.code, warning.severity, warning.needs) == ("call-refused", "warning", {})


def test_a_files_name_does_not_stick_to_the_line_before(diagnose):
    log = 'nvcc -c a.cu -o a.o\na.cu(9): error: expected a ";"\n1 error detected in the compilation of "a.cu".'
    assert "a line of a.cu." in diagnose(log)[0].message
