"""QMIX, VDN and IQL: Q-learning whose agents' values are joined by a mixer, a sum, or not at all.

    target  y = r + discount * ((1 - lambda) * Q_tot'(s', a') + lambda * y'),   a' = argmax Q(o', .)
    loss    mean over valid steps of (Q_tot(s, a) - y)^2

A prime on Q marks the target networks.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ding_marl.config import Component, option
from ding_marl.data import Batch, tree
from ding_marl.errors import ConfigError
from ding_marl.model import TeamInput, TeamNetwork
from ding_marl.model.build import UserModel
from ding_marl.model.layers import Encoder
from ding_marl.model.team_value import Situation, TeamValue, best_actions
from ding_marl.policy.acting import ActingNetwork
from ding_marl.policy.base import Policy, Update
from ding_marl.policy.optimizer import Optimizer
from ding_marl.policy.q_options import QMIXOptions, QOptions
from ding_marl.policy.rewards import Rewards
from ding_marl.policy.target import Target
from ding_marl.registry import MIXER_REGISTRY, POLICY_REGISTRY
from ding_marl.rl.normalizers import ValueNormalizer
from ding_marl.rl.returns import closes_after, lambda_returns


class Unrolled(NamedTuple):
    """A replayed batch, and what the online agents make of it."""

    batch: Batch
    inputs: TeamInput  # [T + 1, B]
    hidden: Tensor  # [B, N, H] before the first row
    q: list[Tensor]  # per group [T + 1, B, n, A]
    now: Situation  # the first T rows
    then: Situation  # the last T


def early(q: list[Tensor]) -> list[Tensor]:
    return [own[:-1] for own in q]


def late(q: list[Tensor]) -> list[Tensor]:
    return [own[1:] for own in q]


class QLearning(Policy):
    """Variants replace `build_value`, `next_value` or `loss`."""

    action_kinds = ("discrete", "multi_discrete")
    off_policy = True
    default_n_sample = 128

    def build(self, model: UserModel | None) -> dict[str, nn.Module]:
        options, spec, learn = self.options, self.spec, self.options.learn
        self.model, agents, _ = self.build_networks(model, extra_inputs=options.last_action)
        self.acting = ActingNetwork(spec, agents, options.obs_norm, options.last_action)
        self.exploration = options.other.make_exploration()
        self.rewards = Rewards(spec.agent_num, self.own_rewards, learn.value_norm, learn.reward_norm)
        self.online = self.build_value(agents, ValueNormalizer(self.rewards.width, 0.99, learn.value_norm))
        self._follower = Target(self.online, learn)
        self.target = self._follower.network
        return {
            "acting": self.acting,
            "online": self.online,
            "target": self.target,
            "state": self.state,
            "rewards": self.rewards,
        }

    def build_value(self, agents: TeamNetwork, scale: ValueNormalizer) -> Any:
        """The module that is trained. It has the attributes of a `TeamValue`."""
        return TeamValue(self.spec.groups, agents, None, None, scale)

    def mixed(self, options: Component, agents: TeamNetwork, scale: ValueNormalizer) -> TeamValue:
        kind, encoder = MIXER_REGISTRY.get(options.type), Encoder(self.state.shape)
        try:
            mixer = kind(self.spec.agent_num, encoder.output_size, **options.arguments())
        except TypeError as error:
            raise ConfigError(
                f"policy.mixer: {error}. A mixer is built as Mixer(agent_num, state_size, **options)."
            ) from error
        uses_state = getattr(kind, "uses_state", True)
        return TeamValue(self.spec.groups, agents, mixer, encoder if uses_state else None, scale)

    def prepare_to_learn(self) -> None:
        learn = self.options.learn
        self.fuse(self.modules)
        self._reads_state = any(getattr(each, "state_encoder", None) for each in self.online.modules())
        self.optimizers["q"] = Optimizer(
            self.online.parameters(), learn.learning_rate, learn.grad_clip_value, learn.optimizer
        )

    def update(self, batch: Batch) -> Update:
        scale, seen = self.online.scale, self.unroll(batch)
        with torch.no_grad():
            target, counted = self.targets(batch, self.target.scale.denormalize(self.next_value(seen)))
            scale.update(target, counted)
            share = counted / counted.sum().clamp(min=1)  # of each decision in a mean
            target = torch.where(counted, target, 0.0)
            goal = torch.where(counted, scale.normalize(target), 0.0)

        value, losses = self.loss(seen, goal)
        terms = {name: (loss * (share * batch.weight[:, None])).sum() for name, loss in losses.items()}
        first, *others = terms.values()
        grad_norm = self.optimizers["q"].step(sum(others, first), self.options.learn.annealing(self.env_step))
        self._follower.update(self.env_step)

        value = value.detach()
        error = (value - goal).abs_().mul_(counted)
        means = (torch.stack([error * scale.deviation, scale.denormalize(value), target]) * share).sum(
            (1, 2, 3)
        )
        metrics = dict(zip(("td_error_abs", "q_taken_mean", "target_mean"), means.tolist()))
        metrics |= {name: term.item() for name, term in terms.items()} | {"grad_norm": grad_norm}
        return Update(metrics, errors=error.sum((0, 2)) / counted.sum((0, 2)).clamp(min=1))

    def loss(self, seen: Unrolled, goal: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The value of the actions taken, and the named terms of the loss. All are [T, B, K], normalised."""
        value = self.online(early(seen.q), seen.batch.steps.action, seen.now)
        return value, {"loss": (value - goal).square()}

    def next_value(self, seen: Unrolled) -> Tensor:
        """[T, B, K] the target networks' normalised value of what each step led to."""
        target_q = late(self.target.agents(seen.inputs, seen.hidden)[0])
        judge = late(seen.q) if self.options.learn.double_q else target_q
        return self.target(target_q, best_actions(self.spec.groups, judge, seen.then.mask), seen.then)

    def targets(self, batch: Batch, next_value: Tensor) -> tuple[Tensor, Tensor]:
        """[T, B, K] each decision's target, and whether it is learned from in this batch."""
        learn, valid = self.options.learn, batch.steps.valid[..., None]
        acts = batch.observed.acts if self.own_rewards else batch.observed.acts.any(-1, keepdim=True)
        reward, terminated, truncated = self.rewards(batch.steps)
        next_decides = acts[1:] & valid
        target, known = lambda_returns(
            reward, next_value, terminated, truncated, next_decides, learn.discount_factor, learn.td_lambda
        )
        counted = acts[:-1] & valid & known
        if batch.burn_in.any():  # a decision is learned in the one chunk where its outcome becomes known
            counted &= closes_after(terminated | truncated | next_decides, batch.burn_in)
        return target, counted

    def unroll(self, batch: Batch) -> Unrolled:
        acting, observed, acts = self.acting, batch.observed, batch.observed.acts
        obs = acting.normalize(observed.obs)
        everywhere = Situation(observed.mask, acts, self.state(observed, obs) if self._reads_state else None)
        hidden, last = batch.memory[0].split([acting.hidden_size, acting.action_size], -1)
        # Pausing is slower, and an agent that has left for good needs none.
        waits = bool((~acts[:-1] & observed.alive[1:]).any())
        joined = batch.joined() if acting.memory_size else None
        if acting.action_size:
            lasts = [last]
            for t, (acted, action) in enumerate(zip(acts, acting.encode_actions(batch.steps.action)), 1):
                last = torch.where(acted[..., None], action, lasts[-1])
                lasts.append(last if joined is None else last.masked_fill(joined[t, ..., None], 0))
            obs = acting.with_last_action(obs, torch.stack(lasts))
        inputs = TeamInput(obs, acts, None, ~acts if waits else None, joined)
        q, _ = acting.network(inputs, hidden)
        return Unrolled(
            batch,
            inputs,
            hidden,
            q,
            tree.index(everywhere, slice(-1)),
            tree.index(everywhere, slice(1, None)),
        )

    def updates_per_iteration(self, steps: int) -> int:
        return self.options.learn.update_per_collect

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"copied_at": self._follower.copied_at}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._follower.copied_at = state["copied_at"]


@POLICY_REGISTRY.register("qmix")
class QMIX(QLearning):
    """Q-learning on the team's reward, through a monotonic mixer of the agents' values."""

    Options = QMIXOptions

    def build_value(self, agents: TeamNetwork, scale: ValueNormalizer) -> TeamValue:
        return self.mixed(self.options.mixer, agents, scale)


@POLICY_REGISTRY.register("vdn")
class VDN(QLearning):
    """Q-learning on the team's reward, with the team's value the sum of the agents'."""

    Options = QOptions

    def build_value(self, agents: TeamNetwork, scale: ValueNormalizer) -> TeamValue:
        return self.mixed(Component(type="vdn"), agents, scale)


class IQLOptions(QOptions):
    share_params: bool = option(False, "Agents with equal spaces use one network.")


@POLICY_REGISTRY.register("iql")
class IQL(QLearning):
    """Independent Q-learning: each agent on its own reward."""

    Options = IQLOptions
    own_rewards = True
