"""Runs every check of the machine, and puts the gravest finding first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_stack.doctor.machine.compiler import compiler_findings
from gpu_stack.doctor.machine.copies import Copy, find_copies, library_places, version_of
from gpu_stack.doctor.machine.dependencies import dependency_findings
from gpu_stack.doctor.machine.hardware import hardware_findings, program_findings
from gpu_stack.doctor.machine.library_files import file_findings
from gpu_stack.doctor.machine.loader import binary_at, cached_files, names_in
from gpu_stack.doctor.machine.loading import Loading, load_everything, load_subject
from gpu_stack.doctor.machine.mixing import header_findings, mixed_findings
from gpu_stack.doctor.machine.removal import removal_findings
from gpu_stack.doctor.machine.scene import Scene, survey
from gpu_stack.doctor.machine.stubs import stub_findings
from gpu_stack.doctor.machine.variables import variable_findings
from gpu_stack.model.findings import Finding, gravest_first
from gpu_stack.model.machine import Machine
from gpu_stack.model.options import Options
from gpu_stack.verify.stack import check_files


@dataclass(frozen=True)
class Examination:
    machine: Machine
    copies: tuple[Copy, ...] | None
    """None when this machine was not inspected."""
    findings: tuple[Finding, ...]


def examine(options: Options) -> Examination:
    for remembering in (binary_at, names_in, cached_files, version_of):
        remembering.cache_clear()
    scene = survey(options)
    findings = [*scene.machine.findings, *scene.findings, *program_findings(scene)]
    if not scene.is_local:
        return Examination(scene.machine, None, _in_order([*findings, *hardware_findings(scene, ())]))
    loadings = [load_subject(subject) for subject in scene.subjects if not subject.need.cpu_only]
    if not any(subject.named for subject in scene.subjects):
        loadings.append(load_everything(scene.loader))
    folders = library_places(scene, loadings)
    copies = find_copies(scene, loadings, folders)
    findings += _local_findings(scene, loadings, folders, copies)
    return Examination(scene.machine, tuple(copies), _in_order(findings))


def _local_findings(
    scene: Scene, loadings: Sequence[Loading], folders: Sequence[Path], copies: Sequence[Copy]
) -> Iterator[Finding]:
    yield from variable_findings(scene)
    for stack in scene.stacks:
        if not stack.state.interrupted:
            altered = stack.state.altered(thorough=False)
            yield from filter(None, [check_files(stack.state.files, altered, stack.prefix, thorough=False).finding])
    yield from hardware_findings(scene, copies)
    yield from stub_findings(scene.loader, loadings)
    yield from file_findings(scene, loadings, folders)
    for loading in loadings:
        yield from dependency_findings(loading, scene, folders)
        yield from mixed_findings(loading, scene)
    yield from header_findings(copies, scene)
    yield from compiler_findings(scene)
    yield from removal_findings(scene, copies)


def _in_order(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """The same words from two programs, or about two names of one file, are said once."""
    ordered = gravest_first(findings)
    firsts = {replace(finding, severity="info", remedy=""): finding for finding in reversed(ordered)}
    return tuple(finding for finding in dict.fromkeys(ordered) if finding in firsts.values())
