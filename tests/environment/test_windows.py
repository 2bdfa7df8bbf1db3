"""The user and system scopes in the registry."""

import pytest

from gpu_stack.environment.scopes import check_scope, environment_findings, next_steps
from gpu_stack.errors import DiskError
from gpu_stack.host import registry
from gpu_stack.host.system import user_places
from gpu_stack.model.platform import WINDOWS
from tests.support.registry import registry_snapshot
from tests.support.requirements import windows_only
from tests.support.scopes import bare_tree, set_up_scope, take_back_scope

pytestmark = windows_only("the registry")


@pytest.mark.parametrize("scope", ["user", "system"])
def test_the_newest_stack_leads_a_long_path_and_all_is_taken_back(tmp_path, scope):
    path = ";".join(rf"%SystemRoot%\folder {number}" for number in range(130))
    registry.write_value(scope, "Path", registry.Value(path, registry.REG_EXPAND_SZ))
    before = registry_snapshot(), registry_snapshot(machine=True)
    first, second = bare_tree(tmp_path / "first"), bare_tree(tmp_path / "张三 100%")
    set_up_scope(scope, first, cuda="11.8.0")
    variables = set_up_scope(scope, second)
    values = registry.read_values(scope)
    assert values["Path"] == (f"{second / 'bin'};{path}", registry.REG_EXPAND_SZ)
    assert values["CUDA_PATH"].text == values["CUDA_PATH_V12_6"].text == str(second)
    assert values["CUDA_PATH_V11_8"].text == str(first)
    assert values["XLA_FLAGS"].text == variables.xla_flags
    assert "Restart open terminals and IDEs" in next_steps(scope, variables)[0]
    take_back_scope(first)
    take_back_scope(second)
    assert registry_snapshot()["Environment"] == before[0]["Environment"]
    assert registry_snapshot(machine=True) == before[1]


@pytest.mark.parametrize("holder", ["user", "system"])
def test_the_users_xla_flags_stay(tmp_path, holder):
    registry.write_value(holder, "XLA_FLAGS", registry.Value("--xla_dump_to=C:/dump"))
    before = registry.read_value("user", "XLA_FLAGS")
    set_up_scope("user", bare_tree(tmp_path / "stack"))
    assert registry.read_value("user", "XLA_FLAGS") == before


def test_cuda_on_the_machines_path_gets_a_warning(tmp_path, monkeypatch):
    variables = set_up_scope("user", bare_tree(tmp_path / "stack"))
    for folder in (tmp_path / "v10.2", variables.prefix / "bin"):
        folder.mkdir(exist_ok=True)
        (folder / "cudnn64_7.dll").touch()
    monkeypatch.setenv("TOOLKITS", str(tmp_path))
    path = rf"%SystemRoot%\system32;;C:\gone;{variables.prefix}\bin;%TOOLKITS%\v10.2"
    registry.write_value("system", "Path", registry.Value(path, registry.REG_EXPAND_SZ))
    (finding,) = environment_findings("user", variables, user_places())
    assert finding.message.startswith(f"{tmp_path / 'v10.2'} holds cudnn64_7.dll")
    assert environment_findings("system", variables, user_places()) == []


def test_the_system_scope_is_refused_beforehand_without_the_rights(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "can_write_environment", lambda scope: scope == "user")
    with pytest.raises(DiskError) as caught:
        check_scope("system", tmp_path, WINDOWS, ())
    assert "Run as administrator" in caught.value.remedy
