"""Comparing two teams that played the same episodes."""

import math
from collections.abc import Sequence

import numpy as np


def is_clear(gains: Sequence[float], standard_errors: float) -> bool:
    """Whether the mean of the gains, each on one episode, is above 0 by that much."""
    error = np.std(gains, ddof=1) / math.sqrt(len(gains)) if len(gains) > 1 else 0.0
    return bool(np.mean(gains) > standard_errors * error)
