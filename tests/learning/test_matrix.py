"""Every registered policy, with every kind of action that it declares: learn, resume exactly, export."""

import runpy

import numpy as np
import pytest
from gymnasium import spaces

from ding_marl import ConfigError, evaluate, export, load_actor, resume, serial_pipeline
from ding_marl.envs import BatchedEnv, EnvSpec
from ding_marl.registry import POLICY_REGISTRY
from tests.helpers import config, needs_gpu, same_weights

SPACES = {
    "discrete": spaces.Discrete(3),
    "multi_discrete": spaces.MultiDiscrete([3, 2]),
    "continuous": spaces.Box(-1, 1, (2,)),
}
# A random team earns under 5 in each. A wrong choice in one situation of one agent costs 1/3 or more.
OPTIMUM = {"discrete": 8.5, "multi_discrete": 8.5, "continuous": 10}
SLACK = {"discrete": 0.1, "multi_discrete": 0.1, "continuous": 1.0}
BUILT_IN = [
    name for name in POLICY_REGISTRY.names() if POLICY_REGISTRY.get(name).__module__.startswith("ding_marl.")
]
BUILT_IN.remove("bc")  # which learns nothing from rewards
CASES = [(name, kind) for name in BUILT_IN for kind in POLICY_REGISTRY.get(name).action_kinds]
FIRST_KINDS = [(name, POLICY_REGISTRY.get(name).action_kinds[0]) for name in BUILT_IN]
CONTINUOUS = [(name, "continuous") for name in ("mappo", "happo", "masac")]


def slow_except(quick):
    return [pytest.param(*case, marks=[pytest.mark.slow] * (case not in quick)) for case in CASES]


class Errands(BatchedEnv):
    """Three agents answer a cue for four steps, and the middle one dies after two.

    An answer is paid for a step late, so values must bootstrap. Choosing the cue earns 1 and the next
    choice 0.5. On the second step the cue is masked, and the worthless choice is masked at random.
    """

    def __init__(self, num_envs, kind):
        agents = ["a", "b", "c"]
        seen, acted = dict.fromkeys(agents, spaces.Box(0, 1, (8,))), dict.fromkeys(agents, SPACES[kind])
        super().__init__(EnvSpec.from_spaces(seen, acted, masked=kind != "continuous"), num_envs)
        self.kind, self.t = kind, np.zeros(num_envs, int)
        self.cues, self.owed = np.zeros((num_envs, 5, 3), int), np.zeros((num_envs, 3))

    def reset(self, indices, seeds):
        self.t[indices] = self.owed[indices] = 0
        self.cues[indices] = seeds[:, None, None] // 3 ** np.arange(15).reshape(5, 3) % 3
        self.show()

    def step(self, actions, active):
        cue, alive, (action,) = self.cue(), self.observed.alive, actions
        if self.kind == "continuous":
            earned = 1 - np.abs(action - np.stack([cue - 1, 1 - cue], -1) * 0.6).mean(-1)
        else:
            legal = np.take_along_axis(self.observed.mask[0], action[..., :1], -1)[..., 0]
            if not legal[alive & active[:, None]].all():
                raise ValueError("an illegal action")
            earned = (action[..., 0] == cue) + 0.5 * (action[..., 0] == (cue + 1) % 3)
            if self.kind == "multi_discrete":
                earned = earned - 0.5 * (action[..., 1] != cue % 2)
        self.t += active
        leaves = self.t[:, None] == [4, 2, 4]
        self.outcome.reward[:] = (self.owed + earned * leaves) * alive
        self.owed[active] = (earned * ~leaves)[active]
        self.outcome.terminated[:], self.outcome.done[:] = leaves, self.t == 4
        self.show()

    def cue(self):
        return self.cues[np.arange(self.num_envs), self.t]

    def show(self):
        cue, obs = self.cue(), self.observed.obs[0][0]
        obs[..., :3], obs[..., 3:7], obs[..., 7] = np.eye(3)[cue], np.eye(5)[self.t, None, :4], self.owed
        if self.kind != "continuous":
            ahead, second = (np.arange(3) - cue[..., None]) % 3, (self.t == 1)[:, None, None]
            banned = (ahead == 0) & second | (ahead == 2) & (self.cues[:, 4, :, None] == 0)
            self.observed.mask[0][..., :3], self.observed.mask[0][..., 3:] = ~banned, True

    def state_dict(self):
        return {"t": self.t, "cues": self.cues, "owed": self.owed}

    def load_state_dict(self, state):
        for name, array in self.state_dict().items():
            array[:] = state[name]


def errands(name, kind, settings):
    return config(name, {"env.env_id": f"{__file__}:Errands", "env.kwargs.kind": kind} | settings)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[needs_gpu, pytest.mark.slow])])
@pytest.mark.parametrize(("name", "kind"), slow_except(FIRST_KINDS + CONTINUOUS))
def test_default_settings_learn(tmp_path, name, kind, device):
    watch = {
        "policy.device": device,
        "env.stop_value": OPTIMUM[kind] - SLACK[kind] / 2,
        "env.n_evaluator_episode": 64,
        "policy.eval.every_steps": 2048,
    }
    serial_pipeline(errands(name, kind, watch | {"plan": True}), max_env_step=200_000, out_dir=tmp_path)
    score = evaluate(
        load_actor(tmp_path), lambda num_envs, kind=kind: Errands(num_envs, kind), 200
    ).mean_return
    assert OPTIMUM[kind] - SLACK[kind] <= score <= OPTIMUM[kind] + 1e-6


@pytest.mark.parametrize(
    ("name", "kind"), slow_except([case for case in FIRST_KINDS if case[0] in ("qmix", "happo", "masac")])
)
def test_a_curious_run_resumes_exactly_and_exports(tmp_path, name, kind):
    settings = {
        "policy.collect.n_sample": 72,  # so that episodes are under way at each checkpoint
        "env.collector_env_num": 8,
        "policy.eval.every_steps": 0,
        "reward_model.type": "icm",
    }
    if POLICY_REGISTRY.get(name).off_policy:
        settings["policy.learn.learning_starts"] = 0
    values = errands(name, kind, settings)
    whole = serial_pipeline(values, max_env_step=4 * 72, out_dir=tmp_path / "whole")
    half = serial_pipeline(values, max_env_step=2 * 72, out_dir=tmp_path / "halves")
    assert not same_weights(half.acting.network, whole.acting.network)
    assert same_weights(resume(tmp_path / "halves", 4 * 72).modules, whole.modules)

    export(whole.actor(), tmp_path / "team.onnx")
    theirs, ours = runpy.run_path(str(tmp_path / "team.py"))["Actor"](), whole.actor()
    env = Errands(1, kind)
    theirs.reset()
    for seed in range(0, 10**8, 10**7 + 1):
        env.reset(np.arange(1), np.array([seed]))
        env.observed.acts[:] = [True, seed % 3 > 0, True]
        expected, actual = ours.act(*env.native(0)), theirs.act(*env.native(0))
        assert list(actual) == list(expected)
        np.testing.assert_allclose(list(actual.values()), list(expected.values()), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for name in BUILT_IN for kind in SPACES if (name, kind) not in CASES]
)
def test_an_undeclared_kind_is_refused_at_the_start(tmp_path, name, kind):
    with pytest.raises(ConfigError, match=f"is {kind}. Use one of .*mappo"):
        serial_pipeline(errands(name, kind, {}), out_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
