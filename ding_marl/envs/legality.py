"""Whether an action that no network of ours chose may be learned from."""

import numpy as np

from ding_marl.envs.codec import ActionCodec, leaves

_ROUNDING = 1e-4


def illegal(codec: ActionCodec, action: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """[...] whether `action` [..., K] is masked out by `mask` [..., A], or is outside its Box's bounds."""
    count = len(codec.branches)
    boxes = [leaf for _, leaf in leaves(codec.description) if leaf["kind"] == "box"]
    limits = [
        3e38 if None in bounds else 1 + _ROUNDING for box in boxes for bounds in zip(box["low"], box["high"])
    ]
    found = ~(np.abs(action[..., count:]) <= limits).all(-1)
    if mask is None:
        return found
    chosen = action[..., :count].astype(np.int64) + np.cumsum([0, *codec.branches[:-1]])
    return found | ~np.take_along_axis(mask, chosen, -1).all(-1)
