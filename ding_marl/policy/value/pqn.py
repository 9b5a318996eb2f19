"""PQN-VDN: Q-learning on fresh rollouts, with no replay and no target network (Gallici et al., 2025).

target  y = r + discount * ((1 - lambda) * sum_i max Q_i(o'_i, .) + lambda * y'),  once for each rollout
loss    mean over valid steps of (sum_i Q_i(o_i, a_i) - y)^2

Layer normalisation is what keeps it stable.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from pydantic import field_validator
from torch import Tensor

from ding_marl.config import Component, choice, option
from ding_marl.data import Batch, Observed, tree
from ding_marl.model.mixers import agent_values, best_actions
from ding_marl.policy.base import Behavior, Policy, Update
from ding_marl.policy.options import LearnOptions, PolicyOptions
from ding_marl.policy.parts.chunks import actor_chunks, count_minibatches, minibatches
from ding_marl.policy.parts.pending import PendingDecisions
from ding_marl.policy.value.base import QExplorationOptions
from ding_marl.registry import MODEL_REGISTRY, POLICY_REGISTRY
from ding_marl.rl import lambda_returns, masked_mean
from ding_marl.rl.normalizers import ValueNormalizer


class PQNLearnOptions(LearnOptions):
    learning_rate: float = option(1e-3, "Of the agent networks.", gt=0)
    epoch_per_collect: int = option(2, "Passes over each rollout.", ge=1)
    batch_size: int = option(128, "Steps in a minibatch, evened out to divide the rollout.", ge=1)
    td_lambda: float = option(0.65, "0 gives one-step targets, and 1 whole returns.", ge=0, le=1)
    grad_clip_value: float | None = option(10.0, "The largest gradient norm.", gt=0)


class PQNOptions(PolicyOptions):
    model: Component = choice(MODEL_REGISTRY, "q_agent")
    learn: PQNLearnOptions = option({}, "")
    other: QExplorationOptions = option({}, "")

    @field_validator("model", mode="before")
    @classmethod
    def _normed_by_default(cls, section: Any) -> Any:
        if isinstance(section, Mapping) and str(section.get("type", "q_agent")).lower() == "q_agent":
            return {"norm_type": "LN", **section}
        return section


@POLICY_REGISTRY.register("pqn")
class PQN(Policy):
    """VDN on many parallel copies, with lambda returns and layer norm in place of replay and a target."""

    Options = PQNOptions
    options: PQNOptions
    action_kinds = ("discrete", "multi_discrete")
    reads_state = False
    default_n_sample = 512
    score_unit = 0.1

    def build(self) -> Behavior:
        learn, agents = self.options.learn, self.networks.actor("q")
        self.scale = self.add_module("scale", ValueNormalizer(1, 0.9, learn.value_norm))
        self.pending = PendingDecisions(self.spec)
        self.add_state("pending", self.pending, "held", per_copy=True)
        self.add_optimizer("q", agents, learn.learning_rate, learn.grad_clip_value)
        return Behavior(agents, self.options.other.make_exploration())

    def update(self, batch: Batch) -> Update:
        learn, acting = self.options.learn, self.acting
        count = count_minibatches(int(batch.steps.valid.sum()), learn.batch_size)
        with torch.no_grad():
            batch, target, counted = self.targets(batch)
            self.scale.update(target, counted)
            goal = torch.where(counted, self.scale.normalize(target), 0.0)
            obs = acting.normalize(batch.observed.obs)
            samples = actor_chunks(batch, obs, self.options.collect.unroll_len, goal, counted)

        steps = 0
        for part, hidden, _, action, aim, kept in minibatches(
            samples, count, learn.epoch_per_collect, self.rng
        ):
            q, _ = acting.network(part, hidden[0])
            value = agent_values(self.spec.groups, q, action, part.acts).sum(-1, keepdim=True)
            loss = masked_mean((value - aim).square(), kept)
            self.meter.add(loss=loss, grad_norm=self.descend("q", loss))
            steps += 1
        self.meter.add(target_mean=masked_mean(target, counted))
        return Update(self.meter.take(), steps)

    @torch.no_grad()
    def targets(self, batch: Batch) -> tuple[Batch, Tensor, Tensor]:
        """The batch after any decisions held over, each step's target, and whether it is learned from.

        The last two are [T, B, 1]. Q values are those of collection.
        """
        batch = self._with_pending(batch)
        learn, observed, steps = self.options.learn, batch.observed, batch.steps
        last = tree.index(observed, -1)
        last_q, _ = self.acting(last.obs, last.acts, batch.memory[-1])
        later_q = [torch.cat([own[1:], end[None]]) for own, end in zip(batch.output or (), last_q)]
        following = self._best_value(later_q, tree.index(observed, slice(1, None)))
        if batch.final is not None and steps.truncated.any():
            final_q, _ = self.acting(batch.final.obs, batch.final.acts, self.acting.final_memory(batch))
            following[steps.done] = self._best_value(*tree.index((final_q, batch.final), None))[0]

        decides, valid = observed.acts.any(-1, keepdim=True), steps.valid[..., None]
        reward, terminated, truncated = self.rewards(steps)
        target, known = self.backend.faster(lambda_returns)(
            reward,
            following,
            terminated,
            truncated,
            decides[1:] & valid,
            learn.discount_factor,
            learn.td_lambda,
        )
        self.pending.keep(batch, observed.acts[:-1] & valid & ~known)
        return batch, target, decides[:-1] & valid & known

    def updates_per_iteration(self, steps: int) -> int:
        learn = self.options.learn
        return learn.epoch_per_collect * count_minibatches(steps, learn.batch_size)

    def _with_pending(self, batch: Batch) -> Batch:
        """What is held over is agents' rewards, so each agent's is made the team's and then read back."""
        steps = batch.steps
        reward = steps.team_reward[..., None].expand_as(steps.reward)
        batch = self.pending.prepend(batch._replace(steps=steps._replace(reward=reward)))
        if len(batch.steps.done) > len(steps.done):
            waiting = batch.observed.acts[0]
            batch.steps.team_reward[0] = (batch.steps.reward[0] * waiting).sum(-1) / waiting.sum(-1).clamp(
                min=1
            )
        return batch

    def _best_value(self, q: Sequence[Tensor], observed: Observed) -> Tensor:
        best = best_actions(self.spec.groups, q, observed.mask)
        return self.scale.denormalize(
            agent_values(self.spec.groups, q, best, observed.acts).sum(-1, keepdim=True)
        )
