import pytest

from gpu_stack.model.machine import Gpu
from gpu_stack.tables import load_manifest
from gpu_stack.tables.gpus import capability_of, gpu_with_pci_id, models_named


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("NVIDIA GeForce GTX 1650 with Max-Q Design", "7.5"),
        ("NVIDIA GeForce RTX 5090 Laptop GPU", "12.0"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "8.0"),
        ("NVIDIA A10-24Q", "8.6"),
        ("NVIDIA RTX 4000 Ada Generation", "8.9"),
        ("Quadro RTX 8000", "7.5"),
        ("TITAN X (Pascal)", "6.1"),
        ("Tesla K40", "3.5"),
        ("GeForce GT 1030", "6.1"),
        ("Tesla V100-SXM2...", "7.0"),
        ("GeForce RTX 208...", "7.5"),
        ("NVIDIA GeForce ...", None),
        ("GeForce GT 730", None),
        ("GeForce 210", None),
        ("NVIDIA GeForce RTX 9090", None),
    ],
)
def test_a_name_gives_a_capability_only_when_it_is_certain(name, capability):
    assert capability_of(name) == capability


def test_no_listed_name_is_taken_for_another_chip():
    for chip in load_manifest("gpus")["chips"]:
        for name in chip["devices"].values():
            if name and chip["compute_capability"] and (found := models_named(name)):
                assert chip["compute_capability"] in found, name


def test_pci_ids():
    assert gpu_with_pci_id("1C03") == Gpu("GeForce GTX 1060 6GB", "6.1")
    assert gpu_with_pci_id("ffff") is None
