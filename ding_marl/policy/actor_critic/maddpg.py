"""MADDPG and MATD3: deterministic actors that follow the gradient of a central critic.

    V'      min over critics of Q'(s', a'),   a'_i = clip(mu'_i(o'_i) + clip(noise))
    actor   maximise  Q_1(s, a_1, ..., mu_i(o_i), ..., a_N),   the other actions as they were taken

A prime on Q or mu marks the target networks. MADDPG has one critic, no noise and no delay.
"""

import itertools
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from ding_marl.config import Options, option
from ding_marl.exploration import GaussianNoise
from ding_marl.model import TeamNetwork
from ding_marl.policy.actor_critic.base import (
    CentralQ,
    CentralQLearnOptions,
    CentralQOptions,
    Samples,
)
from ding_marl.policy.actor_critic.replayed_rows import Rows
from ding_marl.policy.base import Behavior
from ding_marl.policy.options import CollectOptions
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.rl import masked_mean


class NoiseRange(Options):
    min: float = option(-0.5, "The lowest noise on a target's actions.", le=0)
    max: float = option(0.5, "The highest noise on a target's actions.", ge=0)


class MADDPGLearnOptions(CentralQLearnOptions):
    noise_sigma: float = option(
        0.0, "Deviation of the noise on a target's actions, whose bounds are ±1.", ge=0
    )
    noise_range: NoiseRange = option({}, "")
    saturation_weight: float = option(
        1e-3, "Of a penalty on an action's square before tanh, which keeps its gradient alive.", ge=0
    )

    @model_validator(mode="after")
    def _noise_to_clip(self) -> Self:
        if not self.noise_sigma and self.noise_range != NoiseRange():
            raise ValueError(
                "'noise_range' is set but unused, because noise_sigma is 0. Remove it, or change that"
            )
        return self


class MADDPGCollectOptions(CollectOptions):
    noise_sigma: float = option(
        0.3,
        "Deviation of the noise on actions, whose bounds are ±1. They are uniform until learning starts.",
        ge=0,
    )


class MADDPGOptions(CentralQOptions):
    learn: MADDPGLearnOptions = option({}, "")
    collect: MADDPGCollectOptions = option({}, "")


class DeterministicGradient(CentralQ):
    options: MADDPGOptions
    action_kinds = ("continuous",)

    def build(self) -> Behavior:
        behavior = super().build()
        self.targets["actors"] = self.add_target(self.actors, self.options.learn, "actors")
        return behavior

    def make_exploration(self) -> GaussianNoise:
        return GaussianNoise(self.options.collect.noise_sigma, self.options.learn.learning_starts)

    def next_value(self, rows: Rows) -> Tensor:
        learn = self.options.learn
        actions = [mean.tanh() for mean in _means(self.targets["actors"].network, rows)]
        if learn.noise_sigma:
            limits = learn.noise_range.min, learn.noise_range.max
            actions = [
                (a + (learn.noise_sigma * self.normal(*a.shape)).clamp(*limits)).clamp(-1, 1) for a in actions
            ]
        return self.target_value(rows, rows.joint(actions))

    def update_actors(self, samples: Samples, features: Tensor) -> None:
        acts = samples.rows.acts
        raw = samples.rows.joint(_means(self.actors, samples.rows))
        column = torch.arange(self.edges[-1], device=self.device)
        owns = torch.stack([(column >= a) & (column < b) for a, b in itertools.pairwise(self.edges)])
        tried = torch.where(owns[:, None], raw.tanh(), samples.action)  # [N, R, A]
        value = self.critics(features[:1].repeat(1, len(tried), 1), tried.flatten(0, 1))
        loss = -masked_mean(value.view(len(tried), -1), acts.T)
        saturation = raw.square().sum() / acts.sum()
        norm = self.descend("actor", loss + self.options.learn.saturation_weight * saturation)
        self.meter.add(policy_loss=loss, actor_grad_norm=norm)


def _means(actors: TeamNetwork, rows: Rows) -> list[Tensor]:
    """Per group [R, n, D], before tanh."""
    return [output.chunk(2, -1)[0] for output in rows.outputs(actors)]


@POLICY_REGISTRY.register("maddpg")
class MADDPG(DeterministicGradient):
    """Deterministic actors that climb the team's critic of the joint action (Lowe et al., 2017)."""

    Options = MADDPGOptions
    options: MADDPGOptions
    twin_critic = False


class MATD3LearnOptions(MADDPGLearnOptions):
    noise_sigma: float = option(
        0.2, "Deviation of the noise on a target's actions, whose bounds are ±1.", ge=0
    )
    actor_update_freq: int = option(2, "Actors and targets move once in so many steps of the critics.", ge=1)


class MATD3Options(MADDPGOptions):
    learn: MATD3LearnOptions = option({}, "")


@POLICY_REGISTRY.register("matd3")
class MATD3(DeterministicGradient):
    """MADDPG with twin critics, smoothed targets and delayed actors (Ackermann et al., 2019)."""

    Options = MATD3Options
    options: MATD3Options
