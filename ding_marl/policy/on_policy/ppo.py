"""MAPPO and IPPO: proximal policy optimisation in which all actors step at once, on the clipped loss."""

from collections.abc import Sequence

from torch import Tensor

from ding_marl.config import option
from ding_marl.envs import Group
from ding_marl.policy.on_policy.base import (
    ActorSamples,
    CriticChoice,
    OnPolicy,
    OnPolicyOptions,
    PPOLearnOptions,
)
from ding_marl.registry import POLICY_REGISTRY


class MAPPOOptions(CriticChoice, OnPolicyOptions):
    learn: PPOLearnOptions = option({}, "")


class IPPOOptions(OnPolicyOptions):
    share_params: bool = option(False, "Agents with equal spaces use one actor and one critic.")
    learn: PPOLearnOptions = option({}, "")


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
