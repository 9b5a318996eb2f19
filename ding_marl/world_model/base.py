"""The contract between a world model and the stage that fits it."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from ding_marl.config import Component, option
from ding_marl.data.record import Array
from ding_marl.world_model.layout import Layout

if TYPE_CHECKING:
    from ding_marl.policy import Policy

_FITS, _FEWEST_STEPS_TO_FIT = 40, 250
_IMAGINED_STEPS, _REPLAYED_STEPS, _HIGHEST_RATIO = 4_000_000, 700_000, 100
_FEW_NUMBERS = 150  # past which an imagined step costs time in proportion to what the team observes


class WorldModelOptions(Component):
    rollout_length: int = option(10, "The most steps in an imagined rollout.", ge=1)
    ratio: float | None = option(
        None,
        "Imagined steps for each real one. Default: 4 million over the budget, 1.2 million for "
        "Q-learning, or 700,000 for another policy with a replay; at most 100; and less in proportion if the "
        "team observes over 150 numbers.",
        gt=0,
    )
    ramp_steps: int | None = option(
        None,
        "Real steps over which the ratio rises from 0, since a policy that has mastered a model of its first "
        "steps seldom leaves them. Default: two fifths of the budget.",
        ge=1,
    )
    train_freq: int | None = option(
        None, "Real steps between fits of the model. Default: a fortieth of the budget, or 250.", ge=1
    )
    update_per_fit: int = option(300, "Gradient steps in a fit.", ge=1)
    batch_size: int = option(128, "Real steps in a gradient step.", ge=1)
    learning_rate: float = option(5e-3, "At the start of each fit, over which it falls to 0.", gt=0)
    weight_decay: float = option(0.05, "Of the model's weights, as in AdamW.", ge=0)
    tolerance: float = option(
        0.7, "Rollouts are as long as the model misses less than this share of the rewards' variance.", gt=0
    )

    def horizons(self, budget: int, policy: "type[Policy]", observed: int = 0) -> dict[str, Any]:
        """The keys whose defaults follow from the budget, and from how many numbers the team observes."""
        steps = policy.imagined_steps or (_REPLAYED_STEPS if policy.off_policy else _IMAGINED_STEPS)
        return {
            "ratio": self.ratio or min(steps / budget, _HIGHEST_RATIO) / max(observed / _FEW_NUMBERS, 1),
            "ramp_steps": self.ramp_steps or max(2 * budget // 5, 1),
            "train_freq": self.train_freq or max(budget // _FITS, _FEWEST_STEPS_TO_FIT),
        }

    def ratio_at(self, env_step: int) -> float:
        return (self.ratio or 1) * min(env_step / (self.ramp_steps or 1), 1)


class Move(NamedTuple):
    """R steps of the team, before their outcome."""

    seen: Array  # [R, F] all that can be observed, as `Layout` packs it
    action: list[Array]  # per group [R, n, K]
    alive: Array  # [R, N]
    clock: Array  # [R]


class RealSteps(NamedTuple):
    """R real steps."""

    before: Move
    next_seen: Array  # [R, F]
    reward: Array  # [R, N]
    terminated: Array  # [R, N]


class Prediction(NamedTuple):
    """One draw of what R steps lead to."""

    next_seen: Array  # [R, F]
    reward: Array  # [R, N]
    terminated: Array  # [R, N]
    doubt: Array  # [R] on any scale; a rollout ends where it is far above that of real steps


class WorldModel(nn.Module, ABC):
    """All that it must remember is in its parameters and buffers."""

    Options: ClassVar[type[WorldModelOptions]] = WorldModelOptions

    def __init__(self, layout: Layout, options: Any) -> None:
        super().__init__()
        self.layout, self.options = layout, options

    def observe(self, steps: RealSteps) -> None:
        """Take note of real steps, each once, before they are fitted."""

    @abstractmethod
    def loss(self, steps: RealSteps) -> Tensor: ...

    @abstractmethod
    def predict(self, before: Move, rng: np.random.Generator) -> Prediction:
        """All chance must come from `rng`."""
