from pathlib import Path

import pytest

from gpu_stack.catalog.catalog import load_catalog
from gpu_stack.catalog.entries import Entry, format_entries, read_entries, table_path
from gpu_stack.model.platform import LINUX

SAMPLE = Path(__file__).parents[1] / "samples" / "catalog-1.json"
TEXT = SAMPLE.read_text()


def with_update(folder, text):
    path = table_path(folder, LINUX, "wheels")
    path.parent.mkdir()
    path.write_text(text)
    return load_catalog(LINUX, folder)


def test_the_sample_is_read_and_written_back_unchanged():
    assert format_entries(read_entries(SAMPLE)) == TEXT


def test_an_update_is_laid_over_the_shipped_catalog(tmp_path):
    catalog = with_update(tmp_path, TEXT)
    assert catalog.versions("cuda") == ("99.0.1", "99.0.0", *load_catalog(LINUX).versions("cuda"))
    assert catalog.is_withdrawn("cudnn", "20.0.0")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "[" * 5000,
        TEXT[:-40],
        TEXT.replace('"format": 1', '"format": 2'),
        TEXT.replace('"99.0.0"', "99"),
        TEXT.replace('"99.0.0"', '"new"'),
        TEXT.replace(",1000,", ',"big",'),
        TEXT.replace(",1000,", ","),
        TEXT.replace(",false]", ",[]]"),
        TEXT.replace("aaaa", "zz"),
        TEXT.replace("nvidia_curand-20", "../nvidia_curand-20"),
    ],
    ids=range(12),
)
def test_a_damaged_update_is_ignored(tmp_path, text):
    assert with_update(tmp_path, text).versions("cuda") == load_catalog(LINUX).versions("cuda")


@pytest.mark.parametrize(
    ("built", "fits", "does_not"),
    [("10.2", "10.2.89", "10.1.243"), ("11", "11.8.0", "12.0.0"), ("11.2+", "11.2", "11.1.1"), ("11.2+", "11", "12.4")],
)
def test_which_cuda_a_build_runs_with(built, fits, does_not):
    entry = Entry("nccl", "2.1.0", built, "nccl", "2.1.0", "", "nccl.conda", None, None)
    assert entry.runs_with(fits)
    assert not entry.runs_with(does_not)
