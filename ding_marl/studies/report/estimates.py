"""The interquartile mean, and its stratified bootstrap interval (Agarwal et al. 2021)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000


class Estimate(NamedTuple):
    """The bounds are None if no task has a second seed to resample."""

    value: np.ndarray
    low: np.ndarray | None
    high: np.ndarray | None


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Over the last axis: the mean without the lowest and highest quarter, each rounded down."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def estimate(strata: Sequence[np.ndarray]) -> Estimate:
    """The IQM of all scores, with a 95% percentile interval. Each stratum is one task's [..., seeds]."""
    value = interquartile_mean(np.concatenate(strata, -1))
    if all(scores.shape[-1] == 1 for scores in strata):
        return Estimate(value, None, None)
    # Fixed, and drawing from sorted scores, so that the same runs in any order give the same report.
    rng = np.random.default_rng(0)
    resampled = [_resampled(scores, rng) for scores in strata]
    low, high = np.percentile(interquartile_mean(np.concatenate(resampled, -1)), [2.5, 97.5], axis=-1)
    return Estimate(value, low, high)


def improvement(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> Estimate:
    """The chance that a run of `ours` scores above one of `theirs` on the same task, with a tie as half.

    Each holds one [seeds] for each task. The interval resamples the seeds of both.
    """

    def chance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (np.sign(first[..., :, None] - second[..., None, :]).mean((-2, -1)) + 1) / 2

    value = np.mean(list(map(chance, ours, theirs)), 0)
    if all(len(scores) == 1 for scores in (*ours, *theirs)):
        return Estimate(value, None, None)
    rng = np.random.default_rng(0)
    resampled = [chance(_resampled(a, rng), _resampled(b, rng)) for a, b in zip(ours, theirs)]
    return Estimate(value, *np.percentile(np.mean(resampled, 0), [2.5, 97.5]))


def _resampled(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[..., RESAMPLES, seeds]"""
    return np.sort(scores)[..., rng.integers(scores.shape[-1], size=(RESAMPLES, scores.shape[-1]))]
