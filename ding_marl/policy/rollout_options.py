"""The options that the on-policy algorithms share."""

from typing import Annotated

from pydantic import SerializeAsAny

from ding_marl.config import Component, Options, option
from ding_marl.config.options import chosen_from
from ding_marl.policy.options import CollectOptions, LearnOptions, PolicyOptions
from ding_marl.registry import MODEL_REGISTRY


class RolloutLearnOptions(LearnOptions):
    batch_size: int = option(256, "Steps in a minibatch, evened out to divide the rollout.", ge=1)
    entropy_weight: float = option(0.01, "Of the entropy bonus.", ge=0)
    adv_norm: bool = option(True, "Standardise each rollout's advantages.")
    grad_clip_value: float | None = option(0.5, "The largest gradient norm.", gt=0)


class ClippedLearnOptions(RolloutLearnOptions):
    epoch_per_collect: int = option(4, "Passes over each rollout.", ge=1)
    clip_ratio: float = option(0.2, "How far from 1 a probability ratio is rewarded for moving.", gt=0)


class ValueClipOptions(Options):
    value_clip: float | None = option(
        None, "How far from its old prediction a critic is rewarded for moving.", gt=0
    )


class PPOLearnOptions(ValueClipOptions, ClippedLearnOptions):
    learning_rate: float = option(1e-3, "Of the actors.", gt=0)
    critic_learning_rate: float | None = option(None, "Of the critics. Default: the actors'.", gt=0)


class RolloutCollectOptions(CollectOptions):
    unroll_len: int = option(16, "Steps in a recurrent chunk, which is how far back gradients reach.", ge=1)


class PPOCollectOptions(RolloutCollectOptions):
    gae_lambda: float = option(0.9, "0 trusts the critic fully, and 1 not at all.", ge=0, le=1)


class PPOOptions(PolicyOptions):
    model: Annotated[SerializeAsAny[Component], chosen_from(MODEL_REGISTRY, "havac")] = option({}, "")
    learn: PPOLearnOptions = option({}, "")
    collect: PPOCollectOptions = option({}, "")
