from pathlib import Path

import pytest

from gpu_stack import api

MACHINE = {"driver": "560.35.03", "gpu": "8.6", "platform": "linux-x86_64"}


def test_one_value_stands_for_a_list_and_a_path_or_whole_number_for_text(tmp_path):
    (requirements := tmp_path / "requirements.txt").write_text("tensorflow==2.15.0\n")
    typed_loosely = api.plan(api.Options(cuda=12, for_=requirements, with_="nccl", only=None, **MACHINE))
    typed_strictly = api.plan(api.Options(cuda="12", for_=[str(requirements)], with_=["nccl"], **MACHINE))
    assert typed_loosely == typed_strictly
    assert typed_loosely.selection.cudnn.startswith("8.9.")


@pytest.mark.parametrize("job", [api.detect, api.plan, api.install, api.rollback, api.uninstall])
@pytest.mark.parametrize("wrong", [{"cudnn": 9.10}, {"gpu": [8.6]}, {"cudnn": False}])
def test_a_version_that_is_not_text_is_refused(job, wrong):
    with pytest.raises(api.InputError, match=next(iter(wrong))):
        job(api.Options(**wrong, offline=True))


def test_printed_options_hold_no_password():
    address = "https://me:hunter2@mirror.example"
    options = api.Options(index_url=address, conda_channel=address, nvidia_url=address, prefix=Path("cuda"))
    assert "hunter2" not in repr(options)
