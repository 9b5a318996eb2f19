"""Copies of a Gymnasium team, stepped back to back.

A simulator's step pushes our code out of the processor's caches, so whatever runs between two of them
costs several times as much. A step in which nothing happens is therefore only copied there, and all such
steps are written together afterwards.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ding_marl.envs.adapted import NUMBERS
from ding_marl.envs.adapters.base import Tick
from ding_marl.envs.adapters.gym_api import GymTeamAdapter
from ding_marl.envs.copies import Copies
from ding_marl.envs.spec import EnvSpec

_FLOAT = np.dtype(np.float32)
_Uneventful = tuple[bytes, list[float]]  # the observations [N, D] in float32, and each agent's reward


class TupleCopies(Copies):
    adapters: list[Any]

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._agent_num, self._row = self.spec.agent_num, self.observed.obs[0][0].shape[2:]
        # For each copy: the tick that uneventful steps followed, and what the last of them returned.
        self._unread: dict[int, tuple[Tick, tuple]] = {}

    @staticmethod
    def fits(spec: EnvSpec) -> bool:
        """For like agents that each observe a vector, with no state and no masks to ask for."""
        is_asked = spec.state is not None or spec.description.get("mask_method")
        has_vectors = len(spec.groups) == 1 and spec.groups[0].observation.plain_shape is not None
        return spec.language == "tuple" and has_vectors and not is_asked

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> Mapping[str, np.ndarray]:
        indices, agent_num = np.flatnonzero(active).tolist(), self.spec.agent_num
        if not all(map(self._is_settled, indices)):
            return super().step(actions, active)
        decoded = self.spec.groups[0].action.decode_each(actions[0].reshape(-1, actions[0].shape[-1]))
        joints = list(zip(*(decoded[member::agent_num] for member in range(agent_num))))
        logged: dict[str, np.ndarray] = {}
        uneventful: dict[int, _Uneventful] = {}
        busy = self.busy.data  # which is written without NumPy's code
        is_unwatched = self._seed_watch.is_idle
        with self._seed_watch.borrowing():
            for index in indices:
                adapter, joint = self.adapters[index], joints[index]
                self._steps[index] += 1
                busy[index] = True
                try:
                    result = adapter.play(joint) if is_unwatched else self._play_watched(index, joint)
                    if copied := self._if_uneventful(result):
                        uneventful[index], self._unread[index] = copied, (self.ticks[index], result)
                    else:
                        adapter.joint(dict(enumerate(joint)))  # which it repeats for one that leaves now
                        self._log(logged, index, self._write(index, adapter.read(result)))
                except Exception as error:
                    self._fail(index, error)
                busy[index] = False
        if uneventful:
            self._write_together(uneventful)
        return logged

    def latest_tick(self, index: int) -> Tick:
        followed, result = self._unread.get(index, (None, ()))
        return self.adapters[index].read(result) if followed is self.ticks[index] else self.ticks[index]

    def _is_settled(self, index: int) -> bool:
        """Whether its adapter has no step of its own, and no agent's life to follow."""
        tick = self.ticks[index]
        is_whole = tick.acting == self.spec.agents and not (tick.terminated or tick.truncated)
        return is_whole and type(self.adapters[index]) is GymTeamAdapter

    def _play_watched(self, index: int, joint: tuple) -> Any:
        return self._seed_watch.call(self.adapters[index].play, joint, self._seeds[index], self._steps[index])

    def _if_uneventful(self, result: Any) -> _Uneventful | None:
        """Copies, since the next simulator may write into the same arrays and lists."""
        if type(result) is not tuple or len(result) != 5:
            return None
        observations, rewards, terminated, truncated, info = result
        if terminated is not False or truncated is not False or type(info) is not dict or info:
            return None
        is_each = type(rewards) in (list, tuple) and len(rewards) == self._agent_num
        if not is_each or not NUMBERS.issuperset(map(type, rewards)):
            return None
        copied = b""  # joining bytes runs less code than stacking arrays
        try:
            if len(observations) != self._agent_num:
                return None
            for observation in observations:
                if (row := np.asarray(observation, _FLOAT)).shape != self._row:
                    return None
                copied += row.tobytes()
        except (ValueError, TypeError, RuntimeError):  # the general way will name the cause
            return None
        return copied, [*rewards]

    def _write_together(self, steps: dict[int, _Uneventful]) -> None:
        copies = slice(None) if len(steps) == self.num_envs else list(steps)
        copied, self.outcome.reward[copies] = zip(*steps.values())
        rows = np.frombuffer(b"".join(copied), _FLOAT)
        self.observed.obs[0][0][copies] = rows.reshape(len(steps), self._agent_num, *self._row)
        if (mask := self.observed.mask[0]) is not None:
            mask[copies] = True
