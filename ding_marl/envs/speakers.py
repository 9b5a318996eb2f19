"""Which agents' choices are messages, as random play shows it."""

import numpy as np

from ding_marl.data import Observed
from ding_marl.envs.spec import EnvSpec

_MOST_NUMBERS = 2_000_000  # of observations that are kept
_STEPS_FOR_A_CHOICE = 5  # with fewer, chance explains a feature
_EXACTLY = 0.999


class Speakers:
    """An agent speaks if its choice alone sets a number that another observes next, and none of its own."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec, self._numbers = spec, 0
        self._rows: list[tuple[np.ndarray, np.ndarray, list[np.ndarray]]] = []
        self._observer = np.zeros(0, int)  # [D] of each number

    def add(self, acts: np.ndarray, actions: list[np.ndarray], then: Observed, copies: np.ndarray) -> None:
        """One step of the `copies`: who acted [B, N], how, and what all saw afterwards."""
        if self._numbers < _MOST_NUMBERS:
            vectors = [parts[0][copies] for parts in then.obs]  # [B, n, D]
            widths = [vector.shape[2] for vector in vectors for _ in range(vector.shape[1])]
            self._observer = np.repeat(np.arange(len(widths)), widths)
            seen = np.concatenate([v.reshape(len(v), v.shape[1] * v.shape[2]) for v in vectors], 1)
            self._rows.append((seen, acts[copies], [action[copies] for action in actions]))
            self._numbers += seen.size

    def find(self) -> tuple[str, ...]:
        seen, acts = (np.concatenate([row[i] for row in self._rows]) for i in range(2))
        found = []
        for agent, (number, member, place) in self._spec.places.items():
            chosen = np.concatenate([row[2][number][:, member] for row in self._rows])[acts[:, place]]
            for branch, size in enumerate(self._spec.groups[number].action.branches):
                if len(chosen) >= _STEPS_FOR_A_CHOICE * size:
                    hearers = self._observer[_explained(seen[acts[:, place]], chosen[:, branch]) > _EXACTLY]
                    if len(hearers) and place not in hearers:
                        found.append(str(agent))
                        break
        return tuple(found)


def _explained(seen: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """[D] the share of each column's variance that lies between the choices; 0 if it is constant."""
    centred = seen.astype(np.float64) - seen[0]
    centred -= centred.mean(0)
    hot = chosen[:, None] == np.unique(chosen)
    between = (np.square(hot.T @ centred) / hot.sum(0)[:, None]).sum(0)
    return between / np.maximum(np.square(centred).sum(0), 1e-30)
