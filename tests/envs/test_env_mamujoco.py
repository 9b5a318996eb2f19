"""The zoo's MaMuJoCo factory, against the package itself."""

import sys

import numpy as np
import pytest

from ding_marl import ConfigError, evaluate

FACTORY = "dizoo.mamujoco.envs.robots:make"


def test_the_full_state_changes_only_what_agents_see():
    plain = pytest.importorskip("gymnasium_robotics").mamujoco_v1.parallel_env("HalfCheetah", "2x3")
    from dizoo.mamujoco.envs.robots import make

    full, rng = make(), np.random.default_rng(0)
    assert make(full_state=False).observation_spaces == plain.observation_spaces
    seen, _ = full.reset(seed=1)
    plain.reset(seed=1)
    for _ in range(20):
        for agent in ("agent_0", "agent_1"):
            assert full.observation_space(agent).shape == (17,) and np.array_equal(seen[agent], plain.state())
        actions = {agent: rng.uniform(-1, 1, 3) for agent in plain.agents}
        seen, *rest = full.step(actions)
        assert tuple(rest) == plain.step(actions)[1:]


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium_robotics", None)
    monkeypatch.delitem(sys.modules, FACTORY.partition(":")[0], raising=False)
    with pytest.raises(ConfigError, match=r"ding-marl\[envs\]"):
        evaluate("random", FACTORY, 1)
