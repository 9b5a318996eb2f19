"""MAPPO and IPPO: proximal policy optimisation in which all actors step at once, on the clipped loss."""

from collections.abc import Sequence

from torch import Tensor

from ding_marl.config import option
from ding_marl.envs import Group
from ding_marl.policy.on_policy.base import (
    ActorSamples,
    CriticChoice,
    OnPolicy,
    OnPolicyLearnOptions,
    OnPolicyOptions,
)
from ding_marl.registry import POLICY_REGISTRY


class PPOLearnOptions(OnPolicyLearnOptions):
    critic_learning_rate: float | None = option(None, "Of the critics. Default: the actors'.", gt=0)
    clip_ratio: float = option(0.2, "How far from 1 a probability ratio is rewarded for moving.", gt=0)
    value_clip: float | None = option(
        None, "How far from its old prediction a critic is rewarded for moving.", gt=0
    )

    def for_critics(self) -> tuple[float, float | None]:
        return self.critic_learning_rate or self.learning_rate, self.value_clip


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
