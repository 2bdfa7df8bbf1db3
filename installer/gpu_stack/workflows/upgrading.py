"""`upgrade`: chooses again for what a stack was asked for, and moves its users to the answer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from gpu_stack.catalog.catalog import load_catalog
from gpu_stack.errors import DiskError, InputError, NoFitError
from gpu_stack.model.artifacts import USER_SUPPLIED
from gpu_stack.model.findings import Finding
from gpu_stack.model.machine import Machine
from gpu_stack.model.options import Options
from gpu_stack.model.progress import Progress
from gpu_stack.model.request import Request, Requirement, Selection, Target
from gpu_stack.model.results import Installed, Plan, Upgrade
from gpu_stack.model.versions import major, series_specifier, version_key
from gpu_stack.needs.targets import as_seen_from, read_target
from gpu_stack.resolve.constraints import request_for
from gpu_stack.resolve.fit import stack_conflicts
from gpu_stack.resolve.resolver import resolve
from gpu_stack.tables.components import profile_components
from gpu_stack.tables.products import CUDA, is_dependency_only, products
from gpu_stack.text import listed
from gpu_stack.transaction.state import read_state
from gpu_stack.workflows import inputs
from gpu_stack.workflows.index import default_prefix, require_stack, stack_named
from gpu_stack.workflows.install import carry_out
from gpu_stack.workflows.planning import Prefix, plan_in, read_prefix, versioned_prefix
from gpu_stack.workflows.provider import ArtifactProvider
from gpu_stack.workflows.records import Asked, Record, places_of, record_of
from gpu_stack.workflows.runs import changing, marked_prefixes
from gpu_stack.workflows.sharing import stack_needs, unmet
from gpu_stack.workflows.stacks import DEFAULT_SCOPES, Stack, is_own, same_folder
from gpu_stack.workflows.users import all_users, users_of

_OLD = "the old stack"


def upgrade(options: Options, name: str | None, progress: Progress, confirm: Callable[[Plan], None]) -> Installed:
    recovered = _recover(progress)
    prefix = (stack_named(name) if name is not None else require_stack(inputs.named_prefix(options))).prefix
    if not is_own(prefix):
        remedy = "Ask its owner to upgrade it, or install one of your own."
        raise DiskError("permission-denied", f"The stack in {prefix} is not yours to change.", remedy)
    provider = ArtifactProvider(options, progress)

    def plan() -> Plan:
        return _Planner(require_stack(prefix), options, provider).plan()

    return carry_out(plan, options, provider, confirm, recovered=recovered)


def _recover(progress: Progress) -> bool:
    """A half-made stack may have taken the default and the hooks already, so it goes before anything is read."""
    halted = [each for each in marked_prefixes() if any(one.kind == "upgrade" for one in read_state(each).interrupted)]
    recovered = False
    for prefix in halted:
        # What looked interrupted may have been running, and have finished by the time we hold the lock.
        with changing(prefix, progress, create=False) as locked:
            recovered |= bool(locked.recovered)
    return recovered


class _Planner:
    def __init__(self, stack: Stack, options: Options, provider: ArtifactProvider) -> None:
        self._stack, self._options, self._provider = stack, options, provider
        self._users = [user for user in users_of(stack.prefix, all_users()) if user.needs_stack]
        self._pythons = [user.python for user in self._users if user.python]
        self._then = next((each for each in reversed(stack.records) if each.driver or each.gpus), Record())
        self._machine = self._machine_now()
        self._catalog = load_catalog(stack.platform, inputs.catalog_updates())
        self._environments = [read_target(str(python.interpreter), stack.platform) for python in self._pythons]
        asked = _asked_of(stack, has_needs=bool(stack_needs(self._environments, self._machine, self._catalog)))
        self._asked = [
            each
            for each in asked
            if not each.environments
            or any(same_folder(root, user.path) for root in each.environments for user in self._users)
        ]
        self._findings: list[Finding] = []
        default = default_prefix()
        wide = [each.note["env"] for each in stack.state.live if each.note["env"] in DEFAULT_SCOPES]
        is_default = wide and default and same_folder(default, stack.prefix)
        self._scope = wide[-1] if is_default else "python" if self._pythons else "none"
        if is_default and not self._asked:
            # Its environments are gone, but it was made the default for what they had asked.
            self._asked = [replace(each, environments=(), profile=stack.selection.profile) for each in asked]

    def _machine_now(self) -> Machine:
        """What is neither found nor described is as it was: a login node has no GPU."""
        options, then = self._options, self._then
        if not (options.machine or inputs.is_this_platform(self._stack.platform)):
            options = replace(options, platform=self._stack.platform.name)
        machine = inputs.machine_of(options, toolkits=False)
        if machine.platform != self._stack.platform:
            message = (
                f"{self._stack.prefix} holds a stack for {self._stack.platform.name}, not {machine.platform.name}."
            )
            raise InputError("wrong-platform", message, "Describe the machine that it is for.")
        if (machine.driver or not then.driver) and (machine.gpus or not then.gpus):
            return machine
        driver = machine.driver.version if machine.driver else then.driver
        gpus = Record().on(machine).gpus or then.gpus
        return inputs.machine_of(replace(options, driver=driver, gpu=gpus), toolkits=False)

    def plan(self) -> Plan:
        old = self._stack.selection
        if obstacle := self._obstacle():
            return self._unchanged((obstacle,))
        here = read_prefix(self._stack.prefix, self._stack.platform, self._stack.state)
        request = replace(self._request(), existing=here.toolkit)
        new = self._resolve(request)
        conflicts = stack_conflicts(self._machine, str(old.cuda), old.add_ons, self._catalog)
        still_fits = not (conflicts or unmet(self._stack, new.needs))
        if still_fits and new.cuda and version_key(new.cuda) < version_key(str(old.cuda)):
            same = Requirement(CUDA, series_specifier(str(old.cuda)), _OLD)
            new = self._resolve(request := replace(request, requirements=(*request.requirements, same)))
        is_newer = any(
            version_key(new.versions.get(name, "0")) > version_key(was) for name, was in old.versions.items()
        )
        if not new.products or (still_fits and not is_newer):
            return self._unchanged(new.reasons)
        prefix = self._beside(new) if self._stack.is_placed_by_us else here
        if prefix.stack and prefix is not here:
            # It keeps what it holds for its own users.
            new = replace(self._resolve(request, lambda *_: prefix.added_to(request)), reasons=new.reasons)
        asked = tuple(each for each in self._asked if not each.lock)
        previous = None if prefix is here else str(here.path)
        record = Record(asked, places_of(self._pythons, prefix.path), previous=previous).on(self._machine)
        plan = self._plan(request, new, prefix, record)
        is_done = self._scope == "none" and prefix is not here and not plan.to_stage
        return self._unchanged((f"The newer stack is in {prefix.path}.",)) if is_done else plan

    def _obstacle(self) -> str | None:
        stack = self._stack
        if lock := next((each.lock for each in self._asked if each.lock), None):
            return f"{lock} pins these versions. To move on, install from a newer lock file."
        if files := [each.file for each in stack.selection.artifacts if each.source == USER_SUPPLIED]:
            return f"It was made from your own {listed(files)}. To move on, install with a newer --archive."
        if stack.scopes == {"python"} and not self._pythons:
            return "None of its environments is there." if self._users else "No environment uses it any more."
        return None

    def _resolve(self, request: Request, placing: Callable[..., Request] | None = None) -> Selection:
        try:
            return resolve(self._machine, request, self._catalog, placing)
        except NoFitError as error:
            if len(self._pythons) > 1:
                error.remedy += " `install-gpu-stack --for ENV` gives one environment a stack of its own."
            raise

    def _request(self) -> Request:
        """All the commands that made the stack, as one."""
        old, asked = self._stack.selection, self._asked
        parts = [request_for(each.options) for each in asked]
        wanted = [
            replace(requirement, asker=_OLD) if each.is_inferred else requirement
            for each, part in zip(asked, parts, strict=True)
            for requirement in part.requirements
        ]
        targets = tuple(self._targets())
        is_plain = any(each.is_plain for each in asked)
        widening = (
            each.is_plain or each.profile or each.programs or each.environments for each in asked if not each.only
        )
        only = any(each.only for each in asked) and not any(widening)
        requirements = [*_in_force(wanted, old.versions), *self._limits()]
        if is_plain:
            requirements += [Requirement(name, asker=_OLD) for name in old.add_ons if products()[name].is_default]
        has_profile = only or any(each.is_plain or each.profile for each in asked)
        sources = self._options.source or next((each.source for each in reversed(asked) if each.source), ())
        return Request(
            tuple(dict.fromkeys(requirements)),
            excluded=frozenset(name for part in parts for name in part.excluded if name not in old.versions),
            only=only,
            whole_toolkit=any(part.whole_toolkit for part in parts),
            targets=targets,
            profile=old.profile if has_profile else None,
            sources=inputs.sources_of(Options(source=sources)),
            require_gpu=self._options.require_gpu,
            force=self._options.force,
        )

    def _targets(self) -> Iterator[Target]:
        platform, environments = self._stack.platform, self._environments
        installed = {need.framework for target in environments for need in target.needs}
        python = next((each.version for each in self._pythons), None)
        for text in dict.fromkeys(text for each in self._asked for text in each.programs):
            try:
                target = read_target(as_seen_from(self._stack.prefix, text), platform, python=python)
            except InputError as error:
                self._findings.append(_unread(f"{text}, which the stack was made for, cannot be read. {error.message}"))
                continue
            # The build that an environment has by now counts, and not the newest of that name.
            packages = tuple(each for each in target.packages if each.framework not in installed)
            yield replace(target, packages=packages, environment=None)
        yield from environments
        for user in (each for each in self._users if not each.python):
            message = f"{user.path} uses the stack, and cannot be reached. Is its disk mounted?"
            stays = Finding("environment-unreachable", "warning", message, "It stays on the old stack.")
            self._findings.append(stays if self._stack.is_placed_by_us else _unread(message))

    def _limits(self) -> Iterator[Requirement]:
        """A program that cannot be asked goes on working with the same parts, in the same major releases."""
        if any(finding.code == "program-unread" for finding in self._findings):
            yield from (replace(each, asker=_OLD) for each in request_for(_like(self._stack).options).requirements)

    def _beside(self, new: Selection) -> Prefix:
        """The folder for these versions. It may be there already, but no release in it is replaced."""
        platform = self._stack.platform
        usual = versioned_prefix(str(new.cuda), new.add_ons, self._scope, platform, for_programs=True)
        others = (read_prefix(Path(f"{usual.path}_{number}"), platform) for number in count(2))
        prefix = usual
        while prefix.toolkit or (
            prefix.stack
            and any(new.versions.get(name, was) != was for name, was in prefix.stack.selection.versions.items())
        ):
            prefix = next(others)
        return prefix

    def _plan(self, request: Request, new: Selection, prefix: Prefix, record: Record) -> Plan:
        plan = Plan(self._machine, new, None, self._scope, False, tuple(self._findings), (), True, request)
        plan = replace(plan, upgrade=self._upgrade(record))
        return plan_in(prefix, replace(plan, findings=(*plan.findings, *new.findings)), self._options, self._provider)

    def _unchanged(self, reasons: Sequence[str]) -> Plan:
        stack = self._stack
        selection = replace(stack.selection, reasons=tuple(reasons))
        plan = Plan(
            self._machine, selection, stack.prefix, self._scope, stack.foreign, tuple(self._findings), (), False
        )
        return replace(plan, upgrade=self._upgrade(Record()))

    def _upgrade(self, record: Record) -> Upgrade:
        notes = []
        if self._then.driver and self._machine.driver and self._then.driver != self._machine.driver.version:
            notes.append(f"The driver was {self._then.driver}, and is now {self._machine.driver.version}.")
        if any(each.is_inferred and each.cuda for each in self._asked):
            notes.append("What this stack was asked for is not on record, so it keeps to its major releases.")
        return Upgrade(self._stack.prefix, self._stack.selection.versions, tuple(notes), record.to_json())


def _unread(message: str) -> Finding:
    return Finding("program-unread", "warning", message, "So the stack keeps to its major releases.")


def _in_force(requirements: Sequence[Requirement], versions: Mapping[str, str]) -> Iterator[Requirement]:
    """A version that the stack does not have has been overruled by a later command."""
    for each in (each for each in requirements if each.product in versions):
        if each.allows(versions[each.product]):
            yield each
        elif each.components or each.product != CUDA:
            yield replace(each, specifier="")


def _asked_of(stack: Stack, *, has_needs: bool) -> list[Asked]:
    recorded = list(dict.fromkeys(each for record in stack.records for each in record.asked))
    if any(each.is_inferred for each in recorded) or record_of(stack.state.live[0]):
        return recorded
    unrecorded = [logged for logged in stack.state.live if not record_of(logged)]
    inferred = _like(stack)
    if has_needs and all(logged.note["env"] == "python" for logged in unrecorded):
        # Its environments say which releases will do.
        names = tuple(word.partition("==")[0] for word in (*inferred.with_, *inferred.only))
        inferred = Asked(profile=inferred.profile, with_=names, is_inferred=True)
    return [inferred, *recorded]


def _like(stack: Stack) -> Asked:
    """The same parts in the same major releases, since nothing tells whether the user had named those."""
    old = stack.selection
    own = [product for product in old.products if not is_dependency_only(product.name)]
    toolkit = [name for product in own if product.name == CUDA for name in product.components]
    words = [f"{name}=={major(each.version)}" for each in own if each.name != CUDA for name in each.components]
    cuda = str(major(str(old.cuda)))
    if {*profile_components(old.profile, str(old.cuda), stack.platform)} <= {*toolkit}:
        extras = (
            name for name in toolkit if name not in profile_components(old.profile, str(old.cuda), stack.platform)
        )
        cudnn = None if "cudnn" in old.versions else "none"
        return Asked(cuda, cudnn, old.profile, (*extras, *words), is_inferred=True)
    return Asked(cuda, only=(*toolkit, *words), is_inferred=True)
