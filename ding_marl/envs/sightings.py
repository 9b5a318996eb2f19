"""What random play shows of the observed numbers: which are messages, how they move, and their scales."""

import numpy as np

from ding_marl.data import Observed, tree
from ding_marl.envs.spec import EnvSpec

_MOST_NUMBERS = 2_000_000  # of observations that are kept
_STEPS_FOR_A_CHOICE = 5  # with fewer, chance explains a number
_EXACTLY = 0.999
_MANY_VALUES, _SMOOTH_SHARE = 20, 0.25
_LEAST_DEVIATION = 0.2  # of one number, as a share of that of all together


class Sightings:
    """The first steps of random play, with the vectors that all agents saw before and after each."""

    def __init__(self, spec: EnvSpec, observed: Observed) -> None:
        self._spec, self._numbers, self._before = spec, 0, _joined(observed)
        self._rows: list[tuple[np.ndarray, np.ndarray, np.ndarray, list[np.ndarray]]] = []
        widths = [parts[0].shape[2] for parts in observed.obs for _ in range(parts[0].shape[1])]
        self._observer = np.repeat(np.arange(len(widths)), widths)  # [D] of each number

    def add(self, acts: np.ndarray, actions: list[np.ndarray], then: Observed, copies: np.ndarray) -> None:
        """One step of the `copies`: who acted [B, N], how, and what it led to."""
        if self._numbers < _MOST_NUMBERS:
            before, self._before = self._before, _joined(then)
            self._rows.append(tree.index((before, self._before, acts, list(actions)), copies))
            self._numbers += self._rows[-1][0].size

    def begin_from(self, observed: Observed) -> None:
        """After a reset."""
        self._before = _joined(observed)

    def speakers(self) -> tuple[str, ...]:
        """The agents whose choice alone sets a number that another observes next, and none of their own."""
        _, seen, acts, actions = self._all()
        found = []
        for agent, (number, member, place) in self._spec.places.items():
            chosen = actions[number][acts[:, place], member]
            for branch, size in enumerate(self._spec.groups[number].action.branches):
                if len(chosen) >= _STEPS_FOR_A_CHOICE * size:
                    hearers = self._observer[_explained(seen[acts[:, place]], chosen[:, branch]) > _EXACTLY]
                    if len(hearers) and place not in hearers:
                        found.append(str(agent))
                        break
        return tuple(found)

    def are_smooth(self) -> bool:
        """Whether many of the numbers that vary are real quantities, which one step changes only in part."""
        before, after, *_ = self._all()
        if len(after) < _MANY_VALUES:
            return False
        values = 1 + np.count_nonzero(np.diff(np.sort(after, 0), axis=0), 0)
        # Of numbers that are drawn afresh, the mean square of a change is twice the variance.
        gradual = np.square(after - before, dtype=np.float64).mean(0) < after.var(0, dtype=np.float64)
        return bool((gradual & (values >= _MANY_VALUES)).sum() > _SMOOTH_SHARE * (values > 1).sum())

    def are_on_one_scale(self) -> bool:
        """Whether every number that varies would still show, if all were standardised together."""
        _, seen, *_ = self._all()
        if len(seen) < _MANY_VALUES or not (varies := np.ptp(seen, axis=0) > 0).any():
            return False
        return bool(seen[:, varies].std(0, np.float64).min() > _LEAST_DEVIATION * seen.std(dtype=np.float64))

    def _all(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[np.ndarray]]:
        return tree.map_arrays(lambda *parts: np.concatenate(parts), *self._rows)


def _joined(observed: Observed) -> np.ndarray:
    """[B, D] every agent's vector."""
    vectors = [parts[0] for parts in observed.obs]
    return np.concatenate([each.reshape(len(each), each[0].size) for each in vectors], 1)


def _explained(seen: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """[D] the share of each column's variance that lies between the choices; 0 if it is constant."""
    centred = seen.astype(np.float64) - seen[0]
    centred -= centred.mean(0)
    hot = chosen[:, None] == np.unique(chosen)
    between = (np.square(hot.T @ centred) / hot.sum(0)[:, None]).sum(0)
    return between / np.maximum(np.square(centred).sum(0), 1e-30)
