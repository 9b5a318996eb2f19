"""Gymnasium ids that only the user's process knows."""

import sys
import threading

import gymnasium
import pytest
from gymnasium.envs.registration import EnvSpec

from tests.envs import toys
from tests.envs.harness import same, train
from tests.envs.test_env_workers import workers


@pytest.mark.parametrize("entry", ["class", "__main__:Mine"])
def test_an_id_that_the_script_registers_works_in_workers(tmp_path, monkeypatch, entry):
    """Case S8."""

    class Mine(toys.Single):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, 7.0, *rest

    monkeypatch.setattr(sys.modules["__main__"], "Mine", Mine, raising=False)
    ours = EnvSpec("home/Mine-v0", Mine if entry == "class" else entry, disable_env_checker=True)
    unsendable = EnvSpec("Locked-v0", toys.Single, kwargs={"lock": threading.Lock()})
    for spec in (ours, unsendable):
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    local, remote = (
        train(tmp_path, lambda: gymnasium.make("home/Mine-v0"), keys=keys) for keys in (None, workers())
    )
    assert same(local.rollouts, remote.rollouts) and (remote.steps.team_reward == 7).all()
