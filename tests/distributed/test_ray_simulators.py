"""Jealous and fragile simulators in Ray workers."""

import pytest

from tests.envs import heavy
from tests.envs.harness import train
from tests.envs.test_env_restarts import check_steps

pytestmark = pytest.mark.usefixtures("instance")


@pytest.mark.slow
def test_copies_on_ray_have_their_own_numbers_and_are_rebuilt(tmp_path):
    def make(port):
        return heavy.Fragile(reward=lambda env, agent: 1 if agent == "a" else port)

    keys = {"collector": dict(type="ray", placement_timeout=120), "env_manager.max_restarts": 99}
    run = train(tmp_path, make, steps=12, copies=4, keys=keys, copy_arg="port")
    assert check_steps(run.rollouts[0]).any()
    assert (run.rollouts[0].steps.reward[..., 1] == [0, 1, 2, 3]).all()
    assert run.last_row["eval/returns"] == [4 * (1 + 4)]
