"""COMA: a policy gradient in which each agent has a counterfactual baseline (Foerster et al., 2018).

    critic  minimise  (Q(s, a) - y)^2 / 2,   y = r + discount * ((1 - lambda) * Q'(s', a') + lambda * y')
    actor   maximise  A_i log pi(a_i | o_i) + entropy_weight * H
            A_i = Q(s, a) - sum over legal b of pi(b | o_i) Q(s, (a without a_i, b))

A prime on Q marks the target network, and a' is the joint action that came next. With
`advantage_from_return`, y stands for the first Q in A_i.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ding_marl.config import Component, choice, option
from ding_marl.data import Batch, Observed, tree
from ding_marl.exploration import Sampling
from ding_marl.model.coma import COMAInput, CounterfactualCritic
from ding_marl.model.team import acting_or_all
from ding_marl.policy.base import Behavior, Policy, Update
from ding_marl.policy.options import LearnOptions, PolicyOptions
from ding_marl.policy.parts.chunks import actor_chunks, chunk, count_minibatches, minibatches
from ding_marl.policy.parts.target import TargetOptions
from ding_marl.registry import MODEL_REGISTRY, POLICY_REGISTRY
from ding_marl.rl import lambda_returns
from ding_marl.rl.distributions import greedy, join, log_prob_and_entropy
from ding_marl.rl.losses import counterfactual_advantage, masked_mean, standardize


class COMALearnOptions(TargetOptions, LearnOptions):
    batch_size: int = option(256, "Steps in a minibatch, evened out to divide the rollout.", ge=1)
    grad_clip_value: float | None = option(0.5, "The largest gradient norm.", gt=0)
    learning_rate: float = option(3e-4, "Of the actors.", gt=0)
    critic_learning_rate: float = option(3e-3, "Of the critic, which must keep ahead of the actors.", gt=0)
    entropy_weight: float = option(0.03, "Of the entropy bonus.", ge=0)
    update_per_collect: int | None = option(
        None, "The actors' gradient steps in an iteration. Default: one pass over the rollout.", ge=1
    )
    critic_update_ratio: int = option(4, "The critic's gradient steps for each of the actors'.", ge=1)
    adv_norm: bool = option(
        False, "Standardise each rollout's advantages. This magnifies the errors of a young critic."
    )
    td_lambda: float = option(0.8, "0 gives one-step targets, and 1 whole returns.", ge=0, le=1)
    advantage_from_return: bool = option(
        False, "Judge the action taken by its lambda-return, which knows what the critic cannot see."
    )


class COMAOptions(PolicyOptions):
    model: Component = choice(MODEL_REGISTRY, "coma")
    learn: COMALearnOptions = option({}, "")


@POLICY_REGISTRY.register("coma")
class COMA(Policy):
    """Counterfactual policy gradients: a central Q critic credits each agent for its own choice."""

    Options = COMAOptions
    options: COMAOptions
    action_kinds = ("discrete", "multi_discrete")

    def build(self) -> Behavior:
        learn, actor = self.options.learn, self.networks.actor("categorical")
        self.critic: CounterfactualCritic = self.add_module("critic", self.networks.critic("counterfactual"))
        self.target = self.add_target(self.critic, learn)
        self.add_optimizer("actor", actor, learn.learning_rate, learn.grad_clip_value)
        self.add_optimizer("critic", self.critic, learn.critic_learning_rate, learn.grad_clip_value)
        return Behavior(actor, Sampling())

    def update(self, batch: Batch) -> Update:
        learn, valid, steps = self.options.learn, batch.steps.valid[..., None], int(batch.steps.valid.sum())
        with torch.no_grad():
            seen = self.critic_input(
                tree.index(batch.observed, slice(-1)), batch.memory[:-1], batch.steps.action
            )
            returns = self.returns(batch, seen)
            self.critic.scale.update(returns, valid)
            target = torch.where(valid, self.critic.scale.normalize(returns), 0.0)
        valued = self.critic.per_decision(acting_or_all(seen.acts) & valid)
        for part in self._minibatches(chunk((seen, target, valued), 1), steps, learn.critic_update_ratio):
            self.critic_step(*part)

        counted = self.critic.per_decision(seen.acts & valid)
        advantage = self.counterfactual_advantages(batch, seen)
        if learn.advantage_from_return:
            with torch.no_grad():
                advantage = advantage + target - self.critic.taken(seen)
        self.meter.add(
            target_mean=masked_mean(returns, valid),
            advantage_abs=masked_mean(advantage.abs() * self.critic.scale.deviation, counted),
        )
        if learn.adv_norm:  # over all agents at once, so that one who matters less moves less
            pooled = (each.reshape(1, -1, 1) for each in (advantage, counted))
            advantage = standardize(*pooled).view_as(counted)
        samples = actor_chunks(batch, seen.obs, self.options.collect.unroll_len, advantage, counted)
        updates = 0
        for chunks in self._minibatches(samples, steps):
            self.actor_step(*chunks)
            updates += 1
        return Update(self.meter.take(), updates)

    def critic_input(self, observed: Observed, memory: Tensor, action: list[Tensor]) -> COMAInput:
        obs = self.acting.normalize(observed.obs)
        return COMAInput(self.state(observed, obs), obs, memory, observed.acts, action)

    def returns(self, batch: Batch, seen: COMAInput) -> Tensor:
        """[T, B, 1] the critic's targets, in the reward's units."""
        learn, steps = self.options.learn, batch.steps
        next_value = self._value_of_a_draw(tree.index(batch.observed, -1), batch.memory[-1])[None]
        if len(steps.done) > 1:
            next_value = torch.cat([self._target_value(tree.index(seen, slice(1, None))), next_value])
        if batch.final is not None and steps.truncated.any():
            next_value[steps.done] = self._value_of_a_draw(batch.final, self.acting.final_memory(batch))
        reward, terminated, truncated = self.rewards(steps)
        return self.backend.faster(lambda_returns)(
            reward,
            next_value,
            terminated,
            truncated,
            steps.valid[..., None],
            learn.discount_factor,
            learn.td_lambda,
        ).value

    def critic_step(self, seen: COMAInput, target: Tensor, valued: Tensor) -> None:
        value = self.critic.taken(seen)
        loss = masked_mean(0.5 * (value - target).square(), valued)
        grad_norm = self.descend("critic", loss)
        self.target.update(self.env_step)
        q_taken = masked_mean(self.critic.scale.denormalize(value.detach()), valued)
        self.meter.add(value_loss=loss, critic_grad_norm=grad_norm, q_taken_mean=q_taken)

    @torch.no_grad()
    def counterfactual_advantages(self, batch: Batch, seen: COMAInput) -> Tensor:
        """[T, B, D] normalised, under the policy that played."""
        decisions = self._decisions(
            batch.output or [], tree.index(batch.observed.mask, slice(-1)), seen.action
        )
        return join([counterfactual_advantage(q, *each) for q, each in zip(self.critic(seen), decisions)], 2)

    def actor_step(
        self,
        inputs: Any,
        hidden: Tensor,
        mask: list[Any],
        action: list[Tensor],
        advantage: Tensor,
        counted: Tensor,
    ) -> None:
        outputs, _ = self.acting.network(inputs, hidden[0])
        log_probs, entropies = zip(
            *(
                log_prob_and_entropy(*each, each[0].shape[-1:])
                for each in self._decisions(outputs, mask, action)
            )
        )
        # An absent agent's stored action may be illegal, and its log-probability would overflow a product.
        log_prob = torch.where(counted, join(log_probs, 2), 0.0)
        policy_loss = -masked_mean(advantage * log_prob, counted)
        entropy = masked_mean(join(entropies, 2), counted)
        loss = policy_loss - self.annealing * self.options.learn.entropy_weight * entropy
        self.meter.add(policy_loss=policy_loss, entropy=entropy, actor_grad_norm=self.descend("actor", loss))

    def updates_per_iteration(self, steps: int) -> int:
        learn = self.options.learn
        return learn.update_per_collect or count_minibatches(steps, learn.batch_size)

    def _minibatches(self, samples: tree.Tree, steps: int, ratio: int = 1) -> Iterator[tree.Tree]:
        learn, chunks = self.options.learn, tree.arrays(samples)[0].shape[1]
        count = min(count_minibatches(steps, learn.batch_size), chunks)
        updates = ratio * (learn.update_per_collect or count)
        return itertools.islice(minibatches(samples, count, math.ceil(updates / count), self.rng), updates)

    def _decisions(
        self, outputs: list[Tensor], masks: list[Any], actions: list[Tensor]
    ) -> Iterator[tuple[Tensor, Tensor | None, Tensor]]:
        """The logits, mask and action of each of the critic's branches."""
        for group, _, column, choices in self.critic.branches:
            yield (
                outputs[group][..., choices],
                tree.index(masks[group], (..., choices)),
                actions[group][..., column],
            )

    def _value_of_a_draw(self, observed: Observed, memory: Tensor) -> Tensor:
        """[B, 1] the target's value where play has stopped, of a joint action that the actors draw now."""

        def draw(number: int, _: slice, logits: Tensor) -> Tensor:
            noise = torch.from_numpy(self.rng.gumbel(size=logits.shape)).to(logits)
            return greedy(logits + noise, observed.mask[number], self.spec.groups[number].action.branches)

        _, action, _ = self.acting.decide(observed.obs, observed.acts, memory, draw)
        return self._target_value(self.critic_input(*tree.index((observed, memory, action), None)))[0]

    def _target_value(self, seen: COMAInput) -> Tensor:
        """[T, B, 1] every agent's head estimates the same value, so their mean outlives any one agent."""
        target = self.target.network
        valued = target.per_decision(acting_or_all(seen.acts))
        total = torch.where(valued, target.taken(seen), 0.0).sum(-1, keepdim=True)
        return target.scale.denormalize(total / valued.sum(-1, keepdim=True))
