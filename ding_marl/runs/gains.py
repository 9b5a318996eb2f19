"""Comparing two teams that played the same episodes."""

import math
from collections.abc import Sequence

import numpy as np

FEWEST_PAIRS = 5


def standard_error(gains: Sequence[float]) -> float:
    return float(np.std(gains, ddof=1)) / math.sqrt(len(gains)) if len(gains) > 1 else 0.0


def is_clear(gains: Sequence[float], standard_errors: float) -> bool:
    """Whether the mean of the gains, each on one episode, is above 0 by that much."""
    return bool(np.mean(gains) > standard_errors * standard_error(gains))


def is_clear_lead(leads: Sequence[float]) -> bool:
    """By Student's t, near enough, at the level of two normal errors."""
    return len(leads) >= FEWEST_PAIRS and is_clear(leads, 2 + 3 / (len(leads) - 1))
