"""Putting workers' rollouts side by side, as if one collector had played all the copies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ding_marl.data import Batch, tree
from ding_marl.envs.runner import Episodes
from ding_marl.middleware.rollouts import Played


def join_played(parts: Sequence[Played]) -> Played:
    """Each worker keeps its columns, since the replay and the critics carry state for each column."""
    length = max(len(part.rollout.steps.done) for part in parts)
    padded = [_padded(part.rollout, length) for part in parts]
    rollout = tree.map_arrays(lambda *arrays: np.concatenate(arrays, 1), *padded)
    ended = [(part.rollout, part.episodes) for part in parts if part.rollout.final is not None]
    if not ended:
        return Played(rollout, None)
    # Ends come worker by worker, and belong in row-major order: by time, then by worker and copy.
    order = np.argsort(np.concatenate([each.steps.done.nonzero()[0] for each, _ in ended]), kind="stable")
    final = tree.map_arrays(lambda *arrays: np.concatenate(arrays)[order], *(each.final for each, _ in ended))
    scored = [each for _, each in ended if each is not None]
    episodes = Episodes.join(scored) if scored else None
    if episodes is not None and len(episodes.returns) == len(order):  # an episode that crashed has no score
        episodes = episodes.in_order(order)
    return Played(rollout._replace(final=final), episodes)


def _padded(rollout: Batch, length: int) -> Batch:
    """A worker whose whole episodes ended early idles, as a copy does: its last row stays, in void steps."""
    missing = length - len(rollout.steps.done)
    if not missing:
        return rollout._replace(final=None)

    def pad(record: tree.Tree, mode: Any) -> tree.Tree:
        return tree.map_arrays(lambda x: np.pad(x, [(0, missing)] + [(0, 0)] * (x.ndim - 1), mode), record)

    return Batch(
        pad(rollout.observed, "edge"),
        pad(rollout.steps, "constant"),
        pad(rollout.memory, "edge"),
        pad(rollout.output, "constant"),
    )
