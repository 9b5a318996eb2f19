"""Keeping a rollout true when a copy crashes in it.

The step that crashed led nowhere, so it is not stored. The step before it becomes a truncation, whose value
goes on from the last thing that was seen, and the first step of a new episode takes its place.
"""

from collections.abc import Callable

import numpy as np

from ding_marl.data import Batch, Observed, tree
from ding_marl.envs.runner import Runner
from ding_marl.policy.acting import NetworkPlayer


class Cuts:
    """Those of one rollout."""

    def __init__(
        self,
        runner: Runner,
        player: NetworkPlayer,
        begin: Callable[[np.ndarray], None],
        act: Callable[[int, Observed, np.ndarray], list[np.ndarray]],
    ) -> None:
        """`begin` starts new episodes in some copies, and `act` chooses their actions for a row."""
        self._runner, self._player, self._begin, self._act = runner, player, begin, act
        self._finals: dict[tuple[int, int], Observed] = {}  # by step and copy

    def start_over(self, storage: Batch, t: int, actions: list[np.ndarray], lost: np.ndarray) -> None:
        """Mend row `t` and `actions` for the copies where `lost` holds."""
        copies, player, observed = np.flatnonzero(lost), self._player, self._runner.observed
        for copy in copies.tolist():
            # Before row 0 lies a rollout's edge, where values go on anyway.
            if t and storage.observed.clock[t, copy]:
                self._truncate(storage, t - 1, copy)
        self._begin(copies)
        tree.assign(storage.observed, (t, copies), tree.index(observed, copies))
        storage.memory[t, copies] = player.memory[copies]
        outputs = tree.map_arrays(np.copy, player.outputs)
        # The other copies have taken this step, and a memory moves only for agents that act.
        again = self._act(t, observed._replace(acts=observed.acts & lost[:, None]), lost)
        tree.assign((actions, outputs), copies, tree.index((again, player.outputs), copies))
        player.outputs = outputs

    def added_to(self, rollout: Batch) -> Batch:
        """`rollout`, with the last observations of the cut episodes in their places in `final`."""
        if not self._finals:
            return rollout
        ends = list(map(tuple, np.argwhere(rollout.steps.done).tolist()))
        whole = [end for end in ends if end not in self._finals]
        finals = self._finals | {end: tree.index(rollout.final, row) for row, end in enumerate(whole)}
        return rollout._replace(
            final=tree.map_arrays(lambda *rows: np.stack(rows), *(finals[end] for end in ends))
        )

    def _truncate(self, storage: Batch, t: int, copy: int) -> None:
        """As a time limit would have at step `t`."""
        steps, seen = storage.steps, tree.map_arrays(np.copy, tree.index(storage.observed, (t + 1, copy)))
        steps.done[t, copy] = True
        steps.truncated[t, copy] |= seen.alive & ~steps.terminated[t, copy]
        alive = steps.truncated[t, copy].copy()
        acts = seen.acts & alive
        self._finals[t, copy] = seen._replace(alive=alive, acts=acts if acts.any() else alive)
