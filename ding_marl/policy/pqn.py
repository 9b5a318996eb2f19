"""PQN-VDN: Q-learning on fresh rollouts, with no replay and no target network (Gallici et al., 2025).

target  y = r + discount * ((1 - lambda) * sum_i max Q_i(o'_i, .) + lambda * y'),  once for each rollout
loss    mean over valid steps of (sum_i Q_i(o_i, a_i) - y)^2

Layer normalisation is what keeps it stable.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import torch
from pydantic import field_validator
from torch import Tensor, nn

from ding_marl.config import option
from ding_marl.data import Batch, Observed, tree
from ding_marl.model.build import UserModel
from ding_marl.model.team_value import agent_values, best_actions
from ding_marl.policy.acting import ActingNetwork
from ding_marl.policy.base import Policy, Update
from ding_marl.policy.chunks import chunk, chunk_starts, minibatches, team_input
from ding_marl.policy.optimizer import Optimizer
from ding_marl.policy.options import CollectOptions, LearnOptions, PolicyOptions
from ding_marl.policy.q_options import QExplorationOptions, QModel
from ding_marl.policy.rewards import Rewards
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.rl.losses import masked_mean
from ding_marl.rl.normalizers import ValueNormalizer
from ding_marl.rl.returns import lambda_returns


class PQNLearnOptions(LearnOptions):
    learning_rate: float = option(1e-3, "Of the agent networks.", gt=0)
    epoch_per_collect: int = option(2, "Passes over each rollout.", ge=1)
    batch_size: int = option(128, "Steps in a minibatch, evened out to divide the rollout.", ge=1)
    td_lambda: float = option(0.65, "0 gives one-step targets, and 1 whole returns.", ge=0, le=1)
    grad_clip_value: float | None = option(10.0, "The largest gradient norm.", gt=0)


class PQNCollectOptions(CollectOptions):
    unroll_len: int = option(16, "Steps in a recurrent chunk, which is how far back gradients reach.", ge=1)


class PQNOptions(PolicyOptions):
    model: QModel = option({}, "")
    learn: PQNLearnOptions = option({}, "")
    collect: PQNCollectOptions = option({}, "")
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
    action_kinds = ("discrete", "multi_discrete")
    default_n_sample = 512

    def build(self, model: UserModel | None) -> dict[str, nn.Module]:
        options = self.options
        self.model, agents, _ = self.build_networks(model)
        self.acting = ActingNetwork(self.spec, agents, options.obs_norm)
        self.exploration = options.other.make_exploration()
        self.rewards = Rewards(self.spec.agent_num, False, options.learn.value_norm)
        self.scale = ValueNormalizer(1, 0.9, options.learn.value_norm)
        return {"acting": self.acting, "scale": self.scale, "rewards": self.rewards}

    def prepare_to_learn(self) -> None:
        learn = self.options.learn
        self.fuse(self.modules)
        self.optimizers["q"] = Optimizer(self.acting.parameters(), learn.learning_rate, learn.grad_clip_value)

    def update(self, batch: Batch) -> Update:
        learn, acting = self.options.learn, self.acting
        with torch.no_grad():
            target, counted = self.targets(batch)
            self.scale.update(target, counted)
            goal = torch.where(counted, self.scale.normalize(target), 0.0)
            now = tree.index(batch.observed, slice(-1))
            inputs = team_input(acting.normalize(now.obs), now.acts, now.clock, acting.hidden_size)
            length = self.options.collect.unroll_len if acting.hidden_size else 1
            samples = (
                chunk_starts(batch.memory[:-1], length),
                *chunk((inputs, batch.steps.action, goal, counted), length),
            )

        losses, norms = [], []
        count = self._count_minibatches(int(batch.steps.valid.sum()))
        for hidden, part, action, aim, kept in minibatches(samples, count, learn.epoch_per_collect, self.rng):
            q, _ = acting.network(part, hidden[0])
            value = agent_values(self.spec.groups, q, action, part.acts).sum(-1, keepdim=True)
            loss = masked_mean((value - aim).square(), kept)
            norms.append(self.optimizers["q"].step(loss, learn.annealing(self.env_step)))
            losses.append(loss.item())
        metrics = {"loss": fmean(losses), "grad_norm": fmean(norms)}
        return Update(metrics | {"target_mean": masked_mean(target, counted).item()}, len(losses))

    @torch.no_grad()
    def targets(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """[T, B, 1] each step's target, and whether it is learned from. Q values are those of collection."""
        learn, observed, steps = self.options.learn, batch.observed, batch.steps
        last = tree.index(observed, -1)
        last_q, _ = self.acting(last.obs, last.acts, batch.memory[-1])
        later_q = [torch.cat([own[1:], end[None]]) for own, end in zip(batch.output or (), last_q)]
        following = self._best_value(later_q, tree.index(observed, slice(1, None)))
        if batch.final is not None and steps.truncated.any():
            before, memory = tree.index(tree.index((observed, batch.memory), slice(-1)), steps.done)
            memory = self.acting.remember(
                memory, self.acting(before.obs, before.acts, memory)[1], (), before.acts
            )
            final_q, _ = self.acting(batch.final.obs, batch.final.acts, memory)
            following[steps.done] = self._best_value(*tree.index((final_q, batch.final), None))[0]

        decides, valid = observed.acts.any(-1, keepdim=True), steps.valid[..., None]
        reward, terminated, truncated = self.rewards(steps)
        target, known = lambda_returns(
            reward,
            following,
            terminated,
            truncated,
            decides[1:] & valid,
            learn.discount_factor,
            learn.td_lambda,
        )
        return target, decides[:-1] & valid & known

    def updates_per_iteration(self, steps: int) -> int:
        return self.options.learn.epoch_per_collect * self._count_minibatches(steps)

    def _best_value(self, q: Sequence[Tensor], observed: Observed) -> Tensor:
        best = best_actions(self.spec.groups, q, observed.mask)
        return self.scale.denormalize(
            agent_values(self.spec.groups, q, best, observed.acts).sum(-1, keepdim=True)
        )

    def _count_minibatches(self, steps: int) -> int:
        return max(round(steps / self.options.learn.batch_size), 1)
