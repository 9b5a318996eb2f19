"""All that a team can observe at one step, as one vector."""

import itertools

import numpy as np

from ding_marl.data import Observed
from ding_marl.envs import EnvSpec
from ding_marl.envs.codec import ObservationCodec

MOST_FEATURES = 4096


class Layout:
    """Each agent's observation and then its mask, in the team's order, and last the global state."""

    def __init__(self, spec: EnvSpec) -> None:
        self.spec = spec
        shapes = [(g.size, g.observation.size + g.masked * g.action.choices) for g in spec.groups]
        shapes.append((1, spec.state.size if spec.state else 0))
        edges = [0, *itertools.accumulate(rows * width for rows, width in shapes)]
        self.size = edges[-1]
        # The columns [n, width] of each group, and then those [1, S] of the state.
        self.blocks = [
            np.arange(*span).reshape(shape) for span, shape in zip(itertools.pairwise(edges), shapes)
        ]

    def pack(self, observed: Observed) -> np.ndarray:
        """[..., F]"""
        leading = observed.clock.shape
        pieces = [
            (parts[0] if mask is None else np.concatenate([parts[0], mask], -1)).reshape(*leading, -1)
            for parts, mask in zip(observed.obs, observed.mask)
        ]
        return np.concatenate([*pieces, *observed.state], -1, dtype=np.float32)

    def unpack(self, seen: np.ndarray, observed: Observed) -> None:
        """Write `seen` [..., F] into the observations, masks and state of `observed`."""
        for group, columns, parts, mask in zip(self.spec.groups, self.blocks, observed.obs, observed.mask):
            own = seen[..., columns]
            parts[0][...] = own[..., : group.observation.size]
            if mask is not None:
                mask[...] = own[..., group.observation.size :] > 0.5
                mask[~group.action.has_choice(mask)] = True
        for part in observed.state:
            part[...] = seen[..., self.blocks[-1][0]]

    def one_hots(self) -> list[np.ndarray]:
        """For each discrete feature that the spaces declare, its columns [n, values]."""
        codecs: list[ObservationCodec | None] = [*(g.observation for g in self.spec.groups), self.spec.state]
        return [
            columns[:, start:end]
            for codec, columns in zip(codecs, self.blocks)
            for _, leaf, offset in (codec.numbers if codec else ())
            if leaf["kind"] == "choice"
            for start, end in itertools.pairwise(itertools.accumulate(leaf["sizes"], initial=offset))
        ]


def why_unmodelled(spec: EnvSpec) -> str | None:
    """What keeps this task from a world model, and the remedy."""
    if spec.turn_based:
        return "its agents take turns. Remove world_model"
    if any(leaf["kind"] == "image" for leaf in spec.observed_leaves()):
        return "it has images. Set env.image_layout=flat if they are small grids, or remove world_model"
    if (size := Layout(spec).size) > MOST_FEATURES:
        return f"the team observes {size:,} numbers, and the limit is {MOST_FEATURES:,}. Remove world_model"
    return None
