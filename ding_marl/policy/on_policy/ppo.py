"""MAPPO and IPPO: proximal policy optimisation in which all actors step at once, on the clipped loss."""

from collections.abc import Sequence
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from ding_marl.config import option
from ding_marl.data import Batch, tree
from ding_marl.envs import Group
from ding_marl.policy.base import Behavior
from ding_marl.policy.on_policy.base import (
    ActorSamples,
    CriticChoice,
    OnPolicy,
    OnPolicyOptions,
    PPOLearnOptions,
    log_probs,
)
from ding_marl.policy.parts.conflict import ConflictTest
from ding_marl.registry import POLICY_REGISTRY


class MAPPOOptions(CriticChoice, OnPolicyOptions):
    learn: PPOLearnOptions = option({}, "")


class IPPOOptions(OnPolicyOptions):
    share_params: bool = option(False, "Agents with equal spaces use one actor and one critic.")
    team_spirit: float = option(
        0.0,
        "The weight of each other agent's advantage in an agent's own. At 1, all serve the team's return.",
        ge=0,
        le=1,
    )
    team_spirit_steps: int = option(
        0, "Steps over which that weight rises from 0. It jumps to 1 if agents harm each other sooner.", ge=0
    )
    learn: PPOLearnOptions = option({}, "")

    @model_validator(mode="after")
    def _no_unused(self) -> Self:
        if not self.team_spirit:
            self.refuse_unused("team_spirit is 0", "team_spirit_steps")
        return self


class PPO(OnPolicy):
    options: MAPPOOptions | IPPOOptions

    def actor_loss(self, outputs: list[Tensor], samples: ActorSamples, groups: Sequence[Group]) -> Tensor:
        return self.clipped_loss(outputs, samples, groups, self.options.learn.clip_ratio)


@POLICY_REGISTRY.register("mappo")
class MAPPO(PPO):
    """PPO on the team's reward, with a critic that sees the global state (Yu et al., 2022)."""

    Options = MAPPOOptions
    options: MAPPOOptions


@POLICY_REGISTRY.register("ippo")
class IPPO(PPO):
    """Independent PPO: each agent on its own reward, with a critic of its own observation."""

    Options = IPPOOptions
    options: IPPOOptions
    own_rewards = True

    def build(self) -> Behavior:
        if self.spec.turn_based:
            self.options.refuse_unused("agents that take turns have no advantages at one step", "team_spirit")
        if self.options.team_spirit_steps:
            self.conflict = ConflictTest()
            for attribute in ("sums", "found"):
                self.add_state(f"conflict.{attribute}", self.conflict, attribute)
        return super().build()

    def advantages(self, batch: Batch, by_critic: dict[str, Tensor]) -> Tensor:
        """An agent's own reward shows what it did with little noise; the others' show what that cost them."""
        own, weight, steps = by_critic["reward"], self.options.team_spirit, self.options.team_spirit_steps
        if not weight:
            return own
        acts = batch.observed.acts[:-1] & batch.steps.valid[..., None]
        others = torch.where(acts, own, 0.0).sum(-1, keepdim=True) - own
        if steps:
            masks = tree.index(batch.observed.mask, slice(-1))
            log_prob, entropy = log_probs(batch.output or [], masks, batch.steps.action, self.spec.groups)
            harms = self.conflict((log_prob + entropy)[acts], own[acts], others[acts])
            weight = 1.0 if harms else weight * min(self.env_step / steps, 1)
            self.meter.add(team_spirit=weight)
        return own + weight * others
