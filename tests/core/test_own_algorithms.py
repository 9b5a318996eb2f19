"""The manual's examples of a stage, an algorithm and a variant; and how much one must read to follow ours."""

import ast
import importlib
import inspect
import re
import sys
from pathlib import Path

import pytest
from mypy import api as mypy

from ding_marl import Trainer, load_metrics
from ding_marl.registry import POLICY_REGISTRY
from tests.core.test_extending import EXAMPLES
from tests.core.test_public_api import PACKAGES
from tests.helpers import ROOT, brief

SOURCE = ROOT / "ding_marl"
FAMILIES = [SOURCE / "policy" / family for family in ("value", "on_policy", "actor_critic")]


@pytest.fixture
def train(cli):
    """Trains on the river with an example, and gives the last row of metrics."""

    def run(example, *words, steps, out="run"):
        files = ",".join(str(EXAMPLES / f"{name}.py") for name in ("river", example))
        result = cli(
            "train",
            "--env",
            "river",
            f"import_names=[{files}]",
            *words,
            "--max-env-step",
            steps,
            "--out",
            out,
        )
        assert result.status == 0, result.err
        return load_metrics(out)[-1]

    return run


def test_shaped_rewards_take_a_team_over_a_river_that_it_otherwise_never_crosses(train):
    words = "shaping", "--policy", "mappo", "env.info_keys=[progress]"
    shaped = train(*words, "stages=[{type: shaping, before: learner}]", steps="20000")
    plain = train(*words, steps="20000", out="plain")
    assert (shaped["eval/mean_return"], plain["eval/mean_return"]) == (1, 0)


def test_the_algorithm_from_scratch_learns(train):
    words = "algorithm", "--policy", "a2c", "env.kwargs.stones=10"
    trained = train(*words, steps="15000")
    idle = train(*words, "policy.learn.learning_rate=1e-9", steps="1000", out="idle")
    assert trained["eval/mean_return"] == 1 and trained["train/mean_return"] > 0.9
    assert idle["eval/mean_return"] == 0 and idle["train/mean_return"] < 0.1


def test_the_second_critic_stops_a_team_from_leaping(train):
    words = "env.kwargs.stones=4", "env.info_keys=[leap]", "env.info_metrics.leap=sum"
    careful, plain = (
        train("second_critic", "--policy", name, *words, steps="15000", out=name)
        for name in ("careful_mappo", "mappo")
    )
    assert careful["eval/mean_return"] == plain["eval/mean_return"] == 1
    assert (careful["eval/info/leap"], plain["eval/info/leap"]) == (0, 2)


@pytest.mark.slow
def test_the_attentive_critic_finds_the_optimum_of_the_two_step_game(cli):
    words = "--env games/two_step --policy masac policy.critic_model.type=attentive --max-env-step 4000"
    assert (
        cli("train", *words.split(), f"import_names=[{EXAMPLES / 'critic.py'}]", "--out", "run").status == 0
    )
    assert load_metrics("run")[-1]["eval/mean_return"] == 8


@pytest.mark.parametrize(("example", "lines"), [("shaping", 20), ("algorithm", 100), ("second_critic", 40)])
def test_an_example_is_short_and_uses_public_names_alone(example, lines):
    text = (EXAMPLES / f"{example}.py").read_text(encoding="utf-8")
    assert len(text.splitlines()) < lines and not re.search(r"\._[a-z]", text)
    imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ImportFrom)]
    for node in imports:
        if node.module.startswith("ding_marl") and node.module != "ding_marl.registry":
            assert node.module.removeprefix("ding_marl") in PACKAGES
            assert {each.name for each in node.names} <= {*importlib.import_module(node.module).__all__}


def test_no_file_of_an_algorithm_knows_of_kernels_or_threads():
    files = [file for family in FAMILIES for file in family.glob("*.py")]
    knowing = [file for file in files if re.search(r"kernel|thread|\bfuse", file.read_text("utf-8"), re.I)]
    assert len(files) > 15 and not knowing


def test_mypy_catches_a_misspelt_option_in_each_policy(tmp_path, monkeypatch):
    POLICY_REGISTRY.names()
    policies = [
        each for each in POLICY_REGISTRY._entries.values() if each.__module__.startswith("ding_marl.")
    ]
    (probe := tmp_path / "probe.py").write_text(
        "".join(
            f"from {each.__module__} import {each.__name__}\n"
            f"def read_{number}(policy: {each.__name__}) -> None:\n"
            f"    policy.options.learn.{'anneal' if each.needs_teacher else 'learning_rate'}\n"
            "    policy.options.learn.lerning_rate\n"
            for number, each in enumerate(policies)
        )
    )
    monkeypatch.chdir(ROOT)
    errors = [line for line in mypy.run([str(probe)])[0].splitlines() if ": error:" in line]
    assert len(errors) == len(policies) > 12 and all('"lerning_rate"' in line for line in errors)


@pytest.mark.parametrize("name", ["qmix", "happo"])
def test_an_update_and_its_networks_are_read_in_eight_files(tmp_path, name):
    """Counts the files that run in an update, and those of the policy and of its model. Generic parts are
    left out: records, the optimiser, targets, normalisers, distributions, and the backend with its tapes.
    """
    generic = (
        *("data/", "policy/parts/", "policy/base.py", "policy/options.py", "policy/acting.py"),
        *(
            "rl/normalizers.py",
            "rl/distributions.py",
            "model/inputs.py",
            "model/auxiliary.py",
            "model/backend.py",
            "model/tape.py",
            "model/torch_private.py",
        ),
    )
    values = brief(
        name, {"env.env_id": "mpe/simple_spread", "env.kwargs.max_cycles": 8, "policy.fused": False}
    )
    with Trainer(values, out_dir=tmp_path) as trainer:
        policy, update = trainer.policy, trainer.policy.update
        read = {inspect.getfile(type(each)) for each in (policy, policy.options.model)}

        def traced(batch):
            sys.setprofile(lambda frame, *_: read.add(frame.f_code.co_filename))
            try:
                return update(batch)
            finally:
                sys.setprofile(None)

        policy.update = traced
        trainer.step()
    ours = {Path(file).relative_to(SOURCE).as_posix() for file in read if Path(file).is_relative_to(SOURCE)}
    files = sorted(file for file in ours if not file.startswith(generic))
    assert "rl/returns.py" in files and len(files) <= 8, files
