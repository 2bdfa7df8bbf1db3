"""A GPU's compute capability, from its name or PCI id. What the driver reports is better, where there is one."""

import re
from collections.abc import Iterator
from functools import cache
from string import ascii_lowercase
from typing import NamedTuple

from gpu_stack.model.machine import Gpu
from gpu_stack.tables import load_manifest

# Words that never tell one chip from another: brands, memory, packaging, virtual GPU profiles.
_NOISE = re.compile(
    r"\((?:r|tm|nvgpu)\)|\bmig\b.*|-[0-9]+[abcq]\b|\brev\.? \w\b|\b[0-9]+ ?gb?\b|max-q|nvidia|geforce|tesla"
    r"|\b(?:corporation|grid|mobile|laptop|notebook|gpu|with|design|oem|generation|edition|lhr|lite hash rate"
    r"|pcie|sxm[0-9]?|nvl|hbm[0-9]e?|dgxs|fhhl)\b"
)
_CUT_SHORT = "..."


class _Model(NamedTuple):
    words: tuple[str, ...]
    name: str
    compute_capability: str


def gpu_with_pci_id(device_id: str) -> Gpu | None:
    """`device_id` is four hex digits."""
    for chip in load_manifest("gpus")["chips"]:
        if device_id.lower() in chip["devices"]:
            return Gpu(chip["devices"][device_id.lower()] or chip["chip"], chip["compute_capability"])
    return None


def models_named(name: str) -> dict[str, str]:
    """Each capability that a GPU of this name can have, with one model that has it."""
    wanted = "".join(_words(name.removesuffix(_CUT_SHORT)))
    if name.endswith(_CUT_SHORT):
        return _models_starting_with(name, wanted)
    found = [model for model in _models() if "".join(model.words) == wanted]
    if not found and len(wanted) > 1:
        # A bare number is a GeForce's: "GeForce 210" is no CMP 100-210.
        among = [model for model in _models() if model.name.startswith("GeForce") or not wanted.isdigit()]
        found = [model for model in among if wanted in _runs_of(model.words)]
    if not found and wanted[-1:].isdigit():  # A K40 is a K40c or a K40m.
        found = [model for model in _models() if "".join(model.words).rstrip(ascii_lowercase) == wanted]
    return {model.compute_capability: model.name for model in reversed(found)}


def capability_of(name: str) -> str | None:
    """None when the name is unknown, or was sold with different chips."""
    capabilities = list(models_named(name))
    return capabilities[0] if len(capabilities) == 1 else None


def model_names() -> list[str]:
    return [" ".join(model.words) for model in _models()]


def jetson_capability(device_tree: str) -> str | None:
    """From the board's `compatible` list, which names its chip: nvidia,tegra234."""
    chips: dict[str, str] = load_manifest("gpus")["jetson"]["chips"]
    return next((capability for chip, capability in chips.items() if chip in device_tree), None)


def is_jetson_capability(capability: str | None) -> bool:
    return capability in load_manifest("gpus")["jetson"]["chips"].values()


def _models_starting_with(name: str, start: str) -> dict[str, str]:
    """nvidia-smi cuts long names short. Without a model number, any GPU newer than our table could be meant."""
    if not re.search("[0-9]", start):
        return {}
    found = {model.compute_capability: model.name for model in _models() if "".join(model.words).startswith(start)}
    return found or models_named(re.sub(r"\w*\W*$", "", name, count=1))


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[a-z0-9]+", _NOISE.sub(" ", name.lower().replace("_", " "))))


def _runs_of(words: tuple[str, ...]) -> set[str]:
    return {"".join(words[start:stop]) for start in range(len(words)) for stop in range(start + 1, len(words) + 1)}


@cache
def _models() -> list[_Model]:
    manifest = load_manifest("gpus")
    named = [
        (name, chip["compute_capability"])
        for chip in manifest["chips"]
        if chip["compute_capability"]
        for listed in dict.fromkeys([*filter(None, chip["devices"].values()), chip["chip"]])
        for name in _alternatives(listed)
    ]
    named += manifest["jetson"]["names"].items()
    return [_Model(words, name, capability) for name, capability in named if (words := _words(name))]


def _alternatives(listed: str) -> Iterator[str]:
    """A listing such as Quadro RTX 6000/8000 is two models."""
    series = ""
    for part in map(str.strip, listed.split("/")):
        name = series + part if part[:1].isdigit() and _words(part) else part
        series = re.split(r"\S*[0-9]", name)[0]
        yield name
