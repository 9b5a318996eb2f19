"""What the commands print: in any locale, for any shell, and about a key that does not exist."""

import io
import os
import re
import sys

import pytest

from ding_marl import ConfigError
from ding_marl.config.files import parse_overrides, parse_yaml
from ding_marl.errors import how_to_install
from ding_marl.training.config import load_config
from tests.helpers import ROOT, command

NAME = "équipe 队"


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_config_prints_utf_8_in_any_locale(cli, tmp_path, monkeypatch, encoding):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding, write_through=True))
        assert cli("config", "two_step_vdn", f"exp_name={NAME}").status == 0
        assert parse_yaml(written.getvalue().decode())["exp_name"] == NAME


@pytest.mark.parametrize(("encoding", "shown"), [("ascii", NAME.encode()), ("cp1252", b"\xe9quipe \\u961f")])
def test_other_commands_print_what_the_locale_lacks(cli, monkeypatch, encoding, shown):
    monkeypatch.setattr("ding_marl.registry.STAGE_REGISTRY._entries", {NAME: print})
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding, write_through=True))
        assert cli("list").status == 0
        assert shown in written.getvalue()


@pytest.mark.slow
def test_accents_survive_a_real_ascii_locale(tmp_path):
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    (tmp_path / "a.yaml").write_text(f"exp_name: {NAME}\npolicy: {{type: vdn}}", encoding="utf-8")
    done = command("config", tmp_path / "a.yaml", env=plain, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert parse_yaml(done.stdout)["exp_name"] == NAME
    if sys.platform == "linux":  # where the locale decides what a folder may be called
        done = command("train", "a.yaml", "--env", "games/two_step", cwd=tmp_path, env=plain)
        assert done.returncode == 2 and "Set PYTHONUTF8=1" in done.stderr


@pytest.mark.slow
def test_list_names_every_built_in_part_in_a_new_process():
    listed = dict(line.split(":") for line in command("list").stdout.splitlines())
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "ding_marl").rglob("*.py"))
    registered = re.findall(r'^@(\w+)_REGISTRY\.register\("(\w+)"\)', source, re.MULTILINE)
    assert ("MODEL", "maqac") in registered
    assert [name for kind, name in registered if name not in re.findall(r"\w+", listed[kind.lower()])] == []


def test_an_install_command_suits_cmd_exe():
    assert 'pip install ".[ray]"' in how_to_install("ray")


@pytest.mark.parametrize(
    ("policy", "key", "hint"),
    [
        ("mappo", "lr", "one is 'policy.learn.learning_rate'"),
        ("qmix", "policy.gamma", "one is 'policy.learn.discount_factor'"),
        ("mappo", "env.num_envs", "one is 'env.collector_env_num'"),
        ("mappo", "policy.learn.epochs", "one is 'policy.learn.epoch_per_collect'"),
        ("qmix", "buffer_size", "one is 'policy.other.replay_buffer.replay_buffer_size'"),
        ("mappo", "policy.lern.batch_size", "one is 'policy.learn.batch_size'"),
        ("qmix", "policy.mixr.type", "one is 'policy.mixer.type'"),
        # Nothing is near, so no key is named as if it were.
        ("mappo", "banana", "top level has: .*seed"),
        ("qmix", "policy.learn.weight_decay", "section, 'policy.learn', has: .*learning_rate"),
        ("mappo", "policy.other.eps.start", "section, 'policy', has: .*learn"),
        ("vdn", "policy.mixer.type", "section, 'policy', has: .*learn"),
    ],
)
def test_a_hint_names_a_key_only_if_it_is_near(policy, key, hint):
    with pytest.raises(ConfigError, match=hint):
        load_config(parse_overrides([f"policy.type={policy}", f"{key}=1"]))
