"""What a task's rewards have been like, by which a glitch and a change of scale are recognised."""

from typing import Any

import numpy as np

SPANS = 10  # how far outside the confirmed range a reward still counts in full, in widths of that range
_EXPONENTS = 150  # a float32's binary exponent is within this of 0
_SHRUNK_BITS, _FEWEST_REWARDS = 4, 10


class RewardRange:
    """The range that two rollouts have reached, so that a large reward is believed once it recurs."""

    def __init__(self) -> None:
        self.peaks = np.full((2, 2), -np.inf)  # of the negated rewards and the rewards: second, first

    def update(self, rewards: np.ndarray) -> None:
        """Include a rollout's `rewards` [steps, K]."""
        if (
            self.peaks[0, 1] == -np.inf
        ):  # the first rollout has no other to confirm it, so two of its steps do
            steps = np.stack([-rewards.min(1), rewards.max(1)])
            self.peaks = np.sort(np.concatenate([self.peaks, steps], 1))[:, -2:]
            return
        for peaks, peak in zip(self.peaks, (-float(rewards.min()), float(rewards.max()))):
            if peak > peaks[0]:
                peaks[:] = sorted((peak, peaks[1]))

    @property
    def limits(self) -> tuple[float, float]:
        """Infinite until rewards have varied, since nothing says before then what is large."""
        low, high = -float(self.peaks[0, 0]), float(self.peaks[1, 0])
        margin = SPANS * (high - low)
        return (low - margin, high + margin) if margin > 0 else (-np.inf, np.inf)

    @property
    def outlier(self) -> float | None:
        """A reward that has been seen, and is outside the limits."""
        (low, high), lowest, highest = self.limits, -float(self.peaks[0, 1]), float(self.peaks[1, 1])
        return highest if highest > high else lowest if lowest < low else None


class RewardHistory:
    """Compares each period's rewards with all before the last period, in which a change may have begun."""

    def __init__(self) -> None:
        # Each has a row for the settled past, the last period and the open one.
        self.sizes = np.zeros((3, 2 * _EXPONENTS), np.int64)  # how often each exponent was paid
        self.bounds = np.array([[-np.inf, np.inf], [-np.inf, np.inf], [np.inf, -np.inf]])

    def update(self, rewards: np.ndarray) -> None:
        exponents = np.frexp(rewards[rewards != 0].astype(np.float32))[1]
        self.sizes[2] += np.bincount(exponents + _EXPONENTS, minlength=2 * _EXPONENTS)
        self.bounds[2] = min(self.bounds[2, 0], rewards.min()), max(self.bounds[2, 1], rewards.max())

    def close_period(self, limits: tuple[float, float]) -> bool:
        """Whether all its rewards were outside the past's limits, or far smaller than nearly all of those.

        A team that learns passes through the sizes between, so it does neither.
        """
        past, last, now = self.sizes
        (floor, ceiling), _, (low, high) = self.bounds
        changed = low > ceiling or high < floor
        if min(past.sum(), now.sum()) >= _FEWEST_REWARDS:
            changed |= past[: np.flatnonzero(now)[-1] + _SHRUNK_BITS].sum() < 0.05 * past.sum()
        self.sizes = np.stack([past + last, now, 0 * now])
        self.bounds = np.array([self.bounds[1], limits, [np.inf, -np.inf]])
        return bool(changed)

    def state_dict(self) -> dict[str, Any]:
        return {"sizes": self.sizes, "bounds": self.bounds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sizes, self.bounds = state["sizes"].copy(), state["bounds"].copy()
