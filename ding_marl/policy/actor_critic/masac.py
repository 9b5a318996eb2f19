"""MASAC: soft actor-critic (Haarnoja et al., 2018) for a team whose actors all step at once.

    V'           min over critics of Q'(s', a') + sum over agents of alpha_i H_i,   a' ~ pi(o')
    actor        maximise  min over critics of Q(s, a) + alpha_i H_i,               a ~ pi(o)
    temperature  minimise  log(alpha_i) (H_i - target entropy)

Each limited cost has critics too, and the actor's Q is less its multiplier times their value.
Continuous actions are reparameterised. A discrete branch is summed over, with the rest as they were drawn.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor, nn

from ding_marl.config import option
from ding_marl.data import Batch
from ding_marl.envs import Group
from ding_marl.errors import ConfigError
from ding_marl.exploration import Sampling, SquashedSampling
from ding_marl.model import TeamNetwork
from ding_marl.model.maqac import JointCritics
from ding_marl.policy.actor_critic.base import (
    CentralQ,
    CentralQLearnOptions,
    CentralQOptions,
    CostCritics,
    Samples,
)
from ding_marl.policy.actor_critic.replayed_rows import Rows
from ding_marl.policy.base import Behavior, cost_key
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.rl import masked_mean
from ding_marl.rl.distributions import Draw, join, squashed_draw
from ding_marl.rl.normalizers import Standardizer

_LOG_ALPHA_BOUNDS = (-14.0, 7.0)  # so that it comes back soon after a stretch in which it had no effect
_REACHABLE = 0.98  # of a uniform policy's entropy; a higher target would raise the temperature without end


class SACLearnOptions(CentralQLearnOptions):
    alpha: float = option(
        0.2, "The temperature at first. With `value_norm`, it is in deviations of the reward.", gt=0
    )
    auto_alpha: bool = option(True, "Tune each agent's temperature, so that its entropy meets the target.")
    learning_rate_alpha: float = option(1e-2, "Of the temperatures' logarithms.", gt=0)
    target_entropy: float | None = option(
        None,
        "Of each agent. Default: -1 for each continuous dimension, plus `target_entropy_ratio` times the "
        "entropy of a uniform legal choice.",
    )
    target_entropy_ratio: float = option(
        0.4, "The target's share of the entropy of a uniform legal choice.", ge=0, le=_REACHABLE
    )

    @model_validator(mode="after")
    def _one_target_entropy(self) -> Self:
        if not self.auto_alpha:
            self.refuse_unused(
                "auto_alpha is false", "learning_rate_alpha", "target_entropy", "target_entropy_ratio"
            )
        if self.target_entropy is not None:
            self.refuse_unused("target_entropy is set", "target_entropy_ratio")
        return self


class MASACOptions(CentralQOptions):
    learn: SACLearnOptions = option({}, "")


class Temperature(nn.Module):
    """Each agent's alpha, and the spread of rewards that it is relative to."""

    def __init__(self, agent_num: int, alpha: float, learned: bool) -> None:
        super().__init__()
        self.log_alpha = nn.Parameter(torch.full((agent_num,), math.log(alpha)), learned)
        # Not the spread of returns: entropy is a part of those, so each would inflate the other.
        self.rewards = Standardizer((1,), limit=None)


class SoftActorCritic(CentralQ):
    options: MASACOptions

    def build(self) -> Behavior:
        behavior, learn = super().build(), self.options.learn
        self.temperature = self.add_module(
            "temperature", Temperature(self.spec.agent_num, learn.alpha, learn.auto_alpha)
        )
        self.add_optimizer("temperature", self.temperature, learn.learning_rate_alpha)
        self._check_target_entropy()
        return behavior

    def add_cost(self, name: str) -> None:
        key = cost_key(name)
        self.cost_critics[name] = CostCritics(key, self.add_critics(key), self.targets[key].network)

    def price(self, name: str) -> Tensor:
        """Of a cost, in the critics' units of reward."""
        return self.fresh(lambda: self.multipliers[name] / self.reward_unit())

    def make_exploration(self) -> Sampling:
        return (
            SquashedSampling() if any(group.action.continuous for group in self.spec.groups) else Sampling()
        )

    def before_updates(self, rollout: Batch) -> None:
        super().before_updates(rollout)
        if self.options.learn.value_norm:
            self.temperature.rewards.update(self.rewards_paid(rollout)[:, None])

    def rewards_paid(self, rollout: Batch) -> Tensor:
        """Flat. Their deviation is the unit of the temperature."""
        return rollout.steps.team_reward[rollout.steps.valid]

    def reward_unit(self) -> float:
        return 1 / self.temperature.rewards.scale.item()

    def alpha(self) -> Tensor:
        """[N]"""
        learn, alpha = self.options.learn, self.temperature.log_alpha.detach().exp()
        return alpha if learn.auto_alpha else alpha * self.fresh(lambda: self.annealing)

    def next_value(self, rows: Rows) -> Tensor:
        draws = self.draw(self.actors, rows, self.spec.groups)
        return self.target_value(rows, joint_draw(draws, rows)) + drawn_entropy(draws, rows) @ self.alpha()

    def highest_bonus(self) -> Tensor:
        alpha = self.alpha()
        bonuses = [most_entropy(group) * alpha[group.span].sum() for group in self.spec.groups]
        return sum(bonuses[1:], bonuses[0])

    def next_cost_values(self, rows: Rows) -> dict[str, Tensor]:
        if not self.cost_critics:
            return {}
        action = joint_draw(self.draw(self.actors, rows, self.spec.groups), rows)
        return {name: self.target_value(rows, action, each.key) for name, each in self.cost_critics.items()}

    def update_actors(self, samples: Samples, features: Tensor) -> None:
        self.update_temperature(samples.rows, *self.improve_team(samples.rows, features))

    def update_temperature(self, rows: Rows, entropy: Tensor, metrics: dict[str, Any]) -> None:
        """Also logs the `metrics` of the actors' step, before which they had this `entropy` [R, N]."""
        if self.options.learn.auto_alpha:
            excess = torch.where(rows.acts, entropy - self.target_entropy(rows), 0.0)
            log_alpha = self.temperature.log_alpha
            self.descend("temperature", log_alpha @ (excess.sum(0) / rows.acts.sum(0).clamp(min=1)))
            log_alpha.data.clamp_(*_LOG_ALPHA_BOUNDS)
        self.meter.add(**metrics, entropy=masked_mean(entropy, rows.acts), alpha=self.alpha().mean())

    def improve_team(self, rows: Rows, features: Tensor) -> tuple[Tensor, dict[str, Any]]:
        """Step every actor. Gives each one's entropy [R, N] before its step, and the metrics."""
        draws = self.draw(self.actors, rows, self.spec.groups)
        return self.improve(
            "actor", range(self.spec.agent_num), rows, draws, joint_draw(draws, rows), features
        )

    def improve(
        self,
        optimizer: str,
        agents: range,
        rows: Rows,
        draws: Sequence[Draw],
        action: Tensor,
        features: Tensor,
    ) -> tuple[Tensor, dict[str, Any]]:
        """One step for `agents`, whose `rows` these are, and whose `draws` are within the joint `action`."""
        members = [(draw, member) for draw in draws for member in range(draw.action.shape[1])]
        columns: list[slice] = []
        chances = []
        for place, (agent, (draw, member)) in enumerate(zip(agents, members)):
            edges = itertools.accumulate(map(len, draw.probabilities), initial=self.edges[agent])
            columns += itertools.starmap(slice, itertools.pairwise(edges))
            chances += [branch[:, :, member] * rows.acts[:, place] for branch in draw.probabilities]

        def gain(critics: JointCritics, features: Tensor) -> Tensor:
            gains = [critics(features, action).amin(0)] if action.requires_grad else []
            if chances:
                values = join([each.amin(0) for each in critics.each_choice(features, action, columns)], 0)
                gains.append((join(chances, 0) * values).sum(0))
            return sum(gains[1:], gains[0])

        deviation = self.critics.scale.deviation[0]
        value = deviation * gain(self.critics, features)
        for name, (_, critics, _) in self.cost_critics.items():
            weight = self.price(name) * critics.scale.deviation[0]
            value, deviation = value + weight * gain(critics, self.cost_features[name]), deviation + weight
        entropy, alpha = drawn_entropy(draws, rows), self.alpha()[agents.start : agents.stop]
        objective = value + entropy @ alpha
        loss = -objective.mean() / (deviation + alpha.mean())  # of order 1, whichever term leads
        norm = self.descend(optimizer, loss)
        return entropy.detach(), {
            "policy_loss": loss.detach().double() / len(agents),
            "actor_grad_norm": norm,
        }

    def draw(self, actors: TeamNetwork, rows: Rows, groups: Sequence[Group]) -> list[Draw]:
        draws = []
        for group, output, mask in zip(groups, rows.outputs(actors), rows.mask):
            codec, leading = group.action, output.shape[:-1]
            noise = self.gumbel(codec.choices, *leading), self.normal(*leading, codec.continuous)
            draws.append(self.backend.faster(squashed_draw)(output, mask, codec.branches, *noise))
        return draws

    def gumbel(self, *shape: int) -> Tensor:
        if not shape[0]:
            return torch.empty(shape, device=self.device)
        return self.fresh(
            lambda: -np.log(self.rng.standard_exponential(shape, np.float32) + 1e-30), draws=True
        )

    def target_entropy(self, rows: Rows) -> Tensor:
        """[R, N], following each row's mask."""
        learn, targets = self.options.learn, []
        for group, mask in zip(self.spec.groups, rows.mask):
            codec = group.action
            if mask is None:
                uniform = torch.full(
                    (len(rows.acts), group.size), math.log(math.prod(codec.branches)), device=self.device
                )
            else:
                uniform = torch.stack(
                    [each.sum(-1).log() for each in mask.split(list(codec.branches), -1)]
                ).sum(0)
            if learn.target_entropy is None:
                targets.append(learn.target_entropy_ratio * uniform - codec.continuous)
            else:
                most = _REACHABLE * (uniform + codec.continuous * math.log(2))
                targets.append(most.clamp(max=learn.target_entropy))
        return join(targets, 1)

    def _check_target_entropy(self) -> None:
        learn = self.options.learn
        if not any(group.action.branches for group in self.spec.groups):
            learn.refuse_unused("no agent has discrete actions", "target_entropy_ratio")
        for group in self.spec.groups:
            most = most_entropy(group)
            if learn.target_entropy is not None and learn.target_entropy > most:
                raise ConfigError(
                    f"policy.learn.target_entropy is {learn.target_entropy}, but agent {group.agents[0]!r} "
                    f"has {most:.3f} when it acts uniformly, and can have no more. Lower it, or remove it."
                )


def most_entropy(group: Group) -> float:
    """That of a uniform action."""
    return math.log(math.prod(group.action.branches)) + group.action.continuous * math.log(2)


def joint_draw(draws: Sequence[Draw], rows: Rows) -> Tensor:
    return rows.joint([draw.action for draw in draws])


def drawn_entropy(draws: Sequence[Draw], rows: Rows) -> Tensor:
    """[R, N], and 0 where an agent does not act."""
    return torch.where(rows.acts, join([draw.entropy for draw in draws], 1), 0.0)


@POLICY_REGISTRY.register("masac")
class MASAC(SoftActorCritic):
    """Soft actor-critic on the team's reward, with twin critics of the state and the joint action."""

    Options = MASACOptions
    options: MASACOptions
