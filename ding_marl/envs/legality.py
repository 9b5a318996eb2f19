"""Whether an action that no network of ours chose may be learned from."""

import numpy as np

from ding_marl.envs.codec import ActionCodec, leaves

_ROUNDING = 1e-4


def within_bounds(codec: ActionCodec, action: np.ndarray) -> np.ndarray:
    """`action` [..., K], with its bounded values clipped."""
    boxes = [leaf for _, leaf in leaves(codec.description) if leaf["kind"] == "box"]
    limits = [3e38 if None in bounds else 1 for box in boxes for bounds in zip(box["low"], box["high"])]
    highest = np.array([*codec.branches, *limits], action.dtype)
    return action.clip(-highest, highest)


def illegal(codec: ActionCodec, action: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """[...] whether `action` [..., K] is masked out by `mask` [..., A], or is outside its Box's bounds."""
    count = len(codec.branches)
    found = ~(np.abs(action - within_bounds(codec, action)) <= _ROUNDING).all(-1)
    if mask is None:
        return found
    chosen = action[..., :count].astype(np.int64) + np.cumsum([0, *codec.branches[:-1]])
    return found | ~np.take_along_axis(mask, chosen, -1).all(-1)
