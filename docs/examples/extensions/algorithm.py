"""Advantage actor-critic (Mnih et al., 2016) for a team, written from scratch.

critic  minimise  (V(s) - G)^2 / 2,                     G is the lambda return
actor   maximise  (G - V(s)) log pi(a | o) + entropy_weight * H
"""

import torch
from torch import nn

from ding_marl.config import option
from ding_marl.exploration import Sampling
from ding_marl.policy import Behavior, LearnOptions, Policy, PolicyOptions, Update, actor_chunks, log_probs
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.rl import lambda_returns, masked_mean, standardize


class A2CLearnOptions(LearnOptions):
    learning_rate: float = option(3e-3, "Of the actors and the critic.", gt=0)
    td_lambda: float = option(0.9, "0 gives one-step targets, and 1 whole returns.", ge=0, le=1)
    entropy_weight: float = option(0.01, "Of the entropy bonus.", ge=0)


class A2COptions(PolicyOptions):
    learn: A2CLearnOptions = option({}, "")


@POLICY_REGISTRY.register("a2c")
class A2C(Policy):
    Options = A2COptions
    options: A2COptions
    default_n_sample = 128

    def build(self):
        actor, rate = self.networks.actor(), self.options.learn.learning_rate
        critic = nn.Sequential(nn.Linear(self.state.shape.vector, 64), nn.Tanh(), nn.Linear(64, 1))
        self.critic = self.add_module("critic", critic)
        self.add_optimizer("actor", actor, rate, clip=0.5)
        self.add_optimizer("critic", critic, rate, clip=0.5)
        return Behavior(actor, Sampling())

    def value(self, observed):
        vector, *_ = self.state(observed, self.acting.normalize(observed.obs))  # [T, B, 1, S]
        return self.critic(vector)[:, :, 0]

    def update(self, batch):
        learn, valid = self.options.learn, batch.steps.valid[..., None]
        value = self.value(batch.observed)[:-1]  # [T, B, 1]
        with torch.no_grad():
            reward, terminated, truncated = self.rewards(batch.steps)
            next_value = self.value(batch.next_observed())
            returns, _ = lambda_returns(
                reward, next_value, terminated, truncated, valid, learn.discount_factor, learn.td_lambda
            )
            advantage = standardize(returns - value, valid)
        value_loss = masked_mean(0.5 * (value - returns).square(), valid)
        self.descend("critic", value_loss)

        # Chunks let a recurrent actor start from the memory that it had when it played.
        obs, decided = self.acting.normalize(batch.observed.obs), batch.observed.acts[:-1] & valid
        inputs, hidden, mask, action, advantage, decided = actor_chunks(
            batch, obs, self.options.collect.unroll_len, advantage, decided
        )
        outputs, _ = self.acting.network(inputs, hidden[0])
        log_prob, entropy = log_probs(outputs, mask, action, self.spec.groups)  # [L, M, N]
        gain = advantage * log_prob + learn.entropy_weight * entropy
        self.descend("actor", -masked_mean(gain, decided))

        self.meter.add(value_loss=value_loss, entropy=masked_mean(entropy, decided))
        return Update(self.meter.take())
