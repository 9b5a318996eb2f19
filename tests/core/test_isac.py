"""ISAC's targets, against a direct computation for each agent."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from ding_marl import ConfigError, Trainer, serial_pipeline
from ding_marl.model import ActorCritic
from ding_marl.policy.acting import to_device
from tests import tasks
from tests.helpers import brief


class Dials(tasks.Mortal):
    length = 5

    def __init__(self, truncates=False):
        super().__init__()
        self.truncates = truncates

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def pay(self, agent, actions):
        return "abc".index(agent) + float(actions[agent][0])


@pytest.mark.parametrize("truncates", [False, True])
def test_each_agent_bootstraps_from_its_own_rewards_until_it_dies(tmp_path, truncates):
    learn = dict(discount_factor=0.5, value_norm=False, auto_alpha=False, alpha=1e-9, learning_starts=10**6)
    values = brief("isac", {"policy.nstep": 2, "policy.learn": learn})
    with Trainer(values, env_fn=lambda: Dials(truncates), out_dir=tmp_path) as trainer:
        policy = trainer.step().policy
        batch = trainer.stages.built_in["learner"].replay.sample(200, 0)
        for twin, worth in zip(policy.targets["critics"].network.twins, (0, 100)):
            for agent, network in enumerate(twin.networks):
                network.head[-1].weight.zero_()
                network.head[-1].bias.fill_(worth + 10 * (agent + 1))
        _, target, counted = policy.targets_of(to_device(batch, torch.device("cpu")))
    clocks = batch.observed.clock[0]
    assert set(clocks) == {0, 1, 2, 3, 4}
    for item, clock in enumerate(clocks):
        for agent, end in enumerate((5, 3, 5)):
            assert counted[item, agent] == (clock < end)
            if clock < end:
                steps = min(end - clock, int(batch.steps.valid[:, item].sum()), 2)
                goes_on = clock + steps < end or (truncates and agent != 1)
                paid = batch.steps.reward[:steps, item, agent] @ 0.5 ** np.arange(steps)
                assert target[item, agent] == pytest.approx(
                    paid + goes_on * 0.5**steps * 10 * (agent + 1), abs=1e-4
                )


def test_a_critic_of_ones_own_is_given_the_observation_and_the_action(tmp_path):
    model = ActorCritic(None, nn.Linear(4, 1))
    before = model.critic.weight.clone()
    serial_pipeline(brief("isac"), env_fn=Dials, model=model, max_env_step=128, out_dir=tmp_path)
    assert (model.critic.weight != before).all()


def test_recurrence_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="use_lstm=false, or use ippo"):
        serial_pipeline(brief("isac", {"policy.model.use_lstm": True}), env_fn=Dials, out_dir=tmp_path)
