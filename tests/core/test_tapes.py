"""A tape gives what the call that it stands for would, to the last bit, or else is not played."""

import copy
import weakref

import numpy as np
import pytest
import torch
from torch import nn

from ding_marl import RunError, Trainer, load_metrics
from ding_marl.model import taped
from ding_marl.model.tape import each_time, fresh, workspace
from ding_marl.model.taped import Taped
from ding_marl.policy.value.qmix import VDN
from ding_marl.registry import POLICY_REGISTRY
from tests import tasks
from tests.helpers import brief, same_weights
from tests.runs.recorded import CONTINUOUS, ICM, PRIORITIZED, SPREAD

CPU = torch.device("cpu")
ONE_SHAPE = {"policy.learn.batch_size": 16}


def tape_of(function, modules=None, rng=None):
    return Taped(function, modules or nn.Module(), rng or np.random.default_rng(0), tells=True)


def train(folder, name, settings, task=None):
    values = brief(name, {"policy.learn.anneal": True, "log.every_steps": 64} | settings)
    with Trainer(values, env_fn=task, max_env_step=512, out_dir=folder) as trainer:
        policy = trainer.run()
    rows = [{k: v for k, v in row.items() if not k.startswith("time/")} for row in load_metrics(folder)]
    return policy, rows


def tapes_of(policy):
    return [each for each, _ in policy._tapes.values() if isinstance(each, Taped)]


@pytest.mark.parametrize(
    ("name", "settings", "task"),
    [
        *((name, SPREAD, None) for name in ("qmix", "vdn", "iql", "wqmix", "qtran", "qplex", "masac")),
        *((name, SPREAD | ONE_SHAPE, None) for name in ("mappo", "ippo", "happo")),
        *((name, CONTINUOUS, None) for name in ("maddpg", "matd3", "masac")),
        ("happo", ONE_SHAPE, tasks.Steering),
        ("mappo", ONE_SHAPE | {"policy.model.lstm_type": "lstm"}, tasks.Pictures),
        ("qmix", SPREAD | ICM | PRIORITIZED | {"policy.last_action": True, "policy.pop_art": True}, None),
        ("vdn", {"policy.learn.optimizer": "rmsprop"}, tasks.Branches),
        ("qplex", {}, tasks.Mortal),
        ("iql", {}, tasks.Nim),
        ("mappo", SPREAD | {"reward_model.type": "rnd", "threads": 2}, None),
        ("masac", SPREAD | {"policy.model.critic_utilities": True, "policy.learn.value_ceiling": True}, None),
        ("masac", CONTINUOUS | {"policy.nstep": 3, "policy.learn.auto_alpha": False}, None),
    ],
)
def test_a_run_is_the_same_with_tapes_and_without(monkeypatch, tmp_path, name, settings, task):
    monkeypatch.setattr(taped, "_CALLS_TO_TAPE", 2)
    monkeypatch.setattr(taped, "_FIRST_AUDIT", 5)
    played, rows = train(tmp_path / "played", name, settings, task)
    assert [each.obstacle for each in tapes_of(played)] in ([None], [None, None])
    assert all(each.plays for each in tapes_of(played))
    monkeypatch.setattr(taped, "_CALLS_TO_TAPE", 10**9)
    called, expected = train(tmp_path / "called", name, settings, task)
    assert same_weights(played.modules, called.modules) and rows == expected


def test_each_branch_and_shape_gets_a_tape_of_its_own():
    def function(x):
        kept = x[x > 0]
        return kept.sum() * 2 if (x > 1).any() else kept.sum() - 1

    tape, rng = tape_of(function), np.random.default_rng(0)
    for _ in range(200):
        x = torch.from_numpy(rng.normal(size=rng.integers(1, 3)))
        assert tape(x) == function(x)
    assert tape.plays > 100


def test_a_result_is_not_overwritten_and_a_changed_argument_is_read_again():
    tape, x = tape_of(lambda x: x * 2), torch.zeros(())
    assert [each.item() for each in [tape(x.add_(1)) for _ in range(8)]] == [*range(2, 17, 2)]
    assert tape.plays == 4


def test_jobs_run_once_in_each_call_and_in_their_place():
    rng, twin, seen = np.random.default_rng(3), np.random.default_rng(3), []

    def function(x):
        total = x + fresh(rng.random, CPU, changes_state=True)
        each_time(lambda: seen.append(total.item()))

    tape = tape_of(function, rng=rng)
    for step in range(8):
        tape(torch.tensor(float(step)))
    assert tape.plays == 4 and seen == pytest.approx(np.arange(8) + twin.random(8))


def test_weights_that_are_replaced_are_not_read_from_their_old_place():
    layer = nn.Linear(1, 1, bias=False).requires_grad_(False)
    tape = tape_of(layer, layer)
    for weight in (2.0, 3.0):
        layer.weight.data = torch.full((1, 1), weight)
        assert [tape(torch.ones(1, 1)).item() for _ in range(6)] == [weight] * 6
    assert tape.plays == 4


STRAY = torch.ones(2)


def counts_then_branches(x, counter, _):
    counter.weight.add_(1)
    return x + counter.weight if (x > 0).all() else x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, *_: x * x.sum().item(), "reads a number"),
        (lambda x, *_: x * x.tolist()[0], "tolist"),
        (lambda x, *_: x * float(x.numpy()[0]), "numpy"),
        (lambda x, *_: x * STRAY, "neither an argument"),
        (lambda x, *_: x * torch.from_numpy(np.ones(2, np.float32)), "neither an argument"),
        (lambda x, *_: x * torch.rand(2), "random numbers with rand"),
        (lambda x, _, rng: x * rng.random(), "random numbers in Python"),
        (counts_then_branches, "after it has changed"),
    ],
)
def test_what_a_tape_would_get_wrong_is_called_instead(capsys, function, reason):
    def results(wrap):
        torch.manual_seed(0)
        counter, rng = nn.Linear(1, 1).requires_grad_(False), np.random.default_rng(0)
        call = wrap(lambda x: function(x, counter, rng), counter, rng)
        return [call(x).tolist() for x in torch.randn(12, 2).abs_()]

    assert results(tape_of) == results(lambda function, *_: function)
    assert reason in capsys.readouterr().err


def test_an_audit_finds_a_value_from_python(capsys):
    factor = [1.0]
    tape = tape_of(lambda x: x * factor[0])
    for call in range(80):
        factor[0] = float(call)
        result = tape(torch.ones(()))
    assert result == 79 and "depends on a value in Python" in capsys.readouterr().err


def test_tapes_of_one_function_share_their_workspace_but_one_call_does_not():
    used = []

    def function(x):
        first, second = workspace(2, len(x)), workspace(1, 3)
        each_time(lambda: used.append((first, second)))

    tape = tape_of(function)
    for size in [5] * 5 + [3] * 5:
        tape(torch.ones(size))
    wide, narrow = used[4], used[9]
    assert tape.plays == 2 and (wide[0].shape, narrow[0].shape) == ((2, 5), (2, 3))
    assert np.shares_memory(wide[0], narrow[0]) and not np.shares_memory(*narrow)


def test_an_audit_frees_the_old_tape_first():
    made, alive = [], []

    def function(x):
        alive.append(sum(each() is not None for each in made))
        array = np.zeros(1)
        made.append(weakref.ref(array))
        each_time(lambda: array.fill(1))

    tape = tape_of(function)
    for _ in range(80):
        tape(torch.ones(()))
    assert tape.plays == 75 and alive == [0] * 5 and made[-1]() is not None


def test_a_gradient_that_is_not_finite_stops_a_tape_and_leaves_the_weights(tmp_path):
    with Trainer(brief("vdn", SPREAD), out_dir=tmp_path) as trainer:
        for _ in range(4):
            trainer.step()
        policy = trainer.policy
        assert tapes_of(policy)[0].plays
        policy.rewards.offset.fill_(torch.inf)
        before = copy.deepcopy(policy.acting.network)
        with pytest.raises(RunError, match="gradient is not finite"):
            trainer.step()
    assert same_weights(before, policy.acting.network)


@pytest.mark.parametrize("vouched", [False, True])
def test_a_users_policy_is_taped_only_if_its_own_class_says_so(monkeypatch, tmp_path, vouched):
    class Parent(VDN):
        tapeable = True

    class Mine(Parent):
        def loss(self, seen, goal):
            value, losses = super().loss(seen, goal)
            return value, losses | {"pull": self.fresh(lambda: self.env_step) * value.detach() ** 0}

    if vouched:
        Mine.tapeable = True
    POLICY_REGISTRY.names()
    monkeypatch.setitem(POLICY_REGISTRY._entries, "mine", Mine)
    policy, rows = train(tmp_path, "mine", SPREAD)
    assert any(each.plays for each in tapes_of(policy)) == vouched
    assert [row["pull"] for row in rows] == pytest.approx([row["env_step"] for row in rows])
