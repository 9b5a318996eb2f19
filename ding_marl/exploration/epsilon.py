"""Epsilon-greedy exploration and its schedule."""

import itertools
import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from ding_marl.config import Component, Options, option
from ding_marl.exploration.base import Best, Exploration
from ding_marl.registry import EXPLORATION_REGISTRY


class EpsilonOptions(Options):
    type: Literal["linear", "exp", "piecewise"] = option("linear", "The shape of the schedule.")
    start: float = option(1.0, "Epsilon at first.", ge=0, le=1)
    end: float = option(0.05, "Epsilon in the end.", ge=0, le=1)
    decay: int = option(
        40_000, "Steps from `start` to `end`; for `exp`, in which the gap shrinks e-fold.", ge=1
    )
    warmup: int = option(0, "Steps at `start` before the decay begins.", ge=0)
    points: list[tuple[NonNegativeInt, Annotated[float, Field(ge=0, le=1)]]] = option(
        [], "For `piecewise`: [step, epsilon] pairs, joined by straight lines."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.type != "piecewise":
            if self.points:
                raise ValueError("'points' is set but unused. Set type=piecewise, or remove it")
            return self
        self.refuse_unused("the type is piecewise", "start", "end", "decay", "warmup")
        if not self.points or any(a[0] >= b[0] for a, b in itertools.pairwise(self.points)):
            raise ValueError(
                "A piecewise schedule needs 'points' with rising steps, such as [[0, 1.0], [50000, 0.05]]"
            )
        return self

    def at(self, env_step: int) -> float:
        if self.type == "piecewise":
            steps, values = zip(*self.points)
            return float(np.interp(env_step, steps, values))
        progress = max(env_step - self.warmup, 0) / self.decay
        remaining = math.exp(-progress) if self.type == "exp" else max(1 - progress, 0)
        return self.end + (self.start - self.end) * remaining


@EXPLORATION_REGISTRY.register("eps_greedy")
class EpsilonGreedy(Exploration):
    """With probability epsilon, a uniform legal choice; drawn for each copy, agent and branch."""

    Options = Component
    uses_epsilon = True

    def __init__(self, epsilon: EpsilonOptions) -> None:
        self._epsilon = epsilon

    def epsilon(self, env_step: int) -> float:
        return float(self._epsilon.at(env_step))

    def perturb(self, scores: np.ndarray, rng: np.random.Generator, env_step: int) -> np.ndarray:
        noise = _noise_for(scores, rng)
        return np.where(noise[..., :1] < self._epsilon.at(env_step), noise[..., 1:], scores)

    def choose_by(
        self, best: Best, output: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator, env_step: int
    ) -> np.ndarray:
        return best(output, mask, _noise_for(output, rng), self.epsilon(env_step))

    def metrics(self, env_step: int) -> dict[str, float]:
        return {"epsilon": self._epsilon.at(env_step)}


def _noise_for(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[..., 1 + A] a draw for whether to explore, and then a score for each choice."""
    return rng.random((*scores.shape[:-1], scores.shape[-1] + 1), np.float32)
