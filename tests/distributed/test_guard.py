"""A Ray whose private parts differ from those that were checked. Nothing here starts or joins one."""

import tomllib

import pytest
import ray

from ding_marl import ConfigError
from ding_marl.distributed import cluster, network_guard
from tests.helpers import ROOT


@pytest.fixture
def changed_ray(monkeypatch):
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    monkeypatch.setattr(cluster, "LocalNode", lambda _: pytest.fail("a node was started"))
    monkeypatch.setattr(cluster, "connect", lambda *_: pytest.fail("Ray was joined"))


def test_a_missing_part_is_named_before_anything_starts(changed_ray, monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    advice = r'no ray._private.node.Node.start_api_server.*pip install "ray\[tune\]==.*ray.init\(\)'
    with pytest.raises(ConfigError, match=advice), cluster.connected(None, 1):
        pass


def test_the_users_own_ray_needs_no_private_part(changed_ray, monkeypatch, capsys):
    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    with cluster.connected(None, 1):
        assert capsys.readouterr().err == ""


def test_another_version_that_has_the_parts_gets_a_note(monkeypatch, capsys):
    monkeypatch.setattr(network_guard, "version", lambda _: "2.99.0")
    network_guard.require_guard(private=True)
    assert "this is Ray 2.99.0" in capsys.readouterr().err


def test_the_extra_installs_only_the_version_that_was_checked():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    major, minor = network_guard._CHECKED_VERSION.split(".")
    assert f"ray[tune]>={major}.{minor},<{major}.{int(minor) + 1}" in project["optional-dependencies"]["ray"]
