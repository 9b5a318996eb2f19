"""Gymnasium's vector environments, in every autoreset mode.

Each copy's share of a result is read by the adapter that would read that copy alone.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from ding_marl.envs.adapted import AdaptedEnvs
from ding_marl.envs.adapters.base import Tick, lineage
from ding_marl.envs.adapters.gym_api import GymAdapter, GymTeamAdapter
from ding_marl.envs.adapters.mask_method import METHODS
from ding_marl.envs.blame import call
from ding_marl.envs.inference import infer_spec
from ding_marl.envs.natives.arrays import to_numpy
from ding_marl.envs.notes import Notes
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.seeding import SeedWatch
from ding_marl.errors import EnvError


class _Copy:
    """Stands for one copy, and answers with what the vector environment has already returned for it."""

    def __init__(self, env: Any) -> None:
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self.spec = getattr(env, "spec", None)
        self.result: Any = None

    def reset(self, seed: int) -> Any:
        return self.result

    def step(self, action: Any) -> Any:
        return self.result


class VectorEnvs(AdaptedEnvs):
    title = "Gymnasium vector"

    def __init__(self, env: Any, num_envs: int, options: EnvOptions, notes: Notes) -> None:
        self._env = env
        mode = getattr(env, "autoreset_mode", None) or env.metadata.get("autoreset_mode", "NextStep")
        self._mode = getattr(mode, "value", mode)
        # Others ignore `reset_mask`, and would restart every copy.
        self._seeds_singly = hasattr(env.unwrapped, "autoreset_mode") and not lineage(
            env.unwrapped
        ).isdisjoint(("gymnasium.SyncVectorEnv", "gymnasium.AsyncVectorEnv"))
        self.resets_singly = self._seeds_singly or self._mode == "Disabled"
        self._copies = [_Copy(env) for _ in range(num_envs)]
        self._batch_space = batch_space(env.single_observation_space, num_envs)
        self._masks: Any = None  # what the copies' mask method gives now, once it has been asked
        for name in METHODS if self._seeds_singly else ():
            if all(env.unwrapped.call("has_wrapper_attr", name)):
                for index, copy in enumerate(self._copies):
                    setattr(copy, name, functools.partial(self._mask_of, name, index))
        is_team = GymTeamAdapter.fits(self._copies[0]) and options.type != "gymnasium"
        self._readers: list[Any] = [
            (GymTeamAdapter if is_team else GymAdapter)(each) for each in self._copies
        ]
        for reader in self._readers:
            reader.notes, reader.respawn = notes, options.respawn
        # What each copy shows now; None if it has ended, and will restart in the next step.
        self._latest: list[Any] = self._split(*call(env.reset, seed=0))
        self._running = np.zeros(num_envs, bool)  # in an episode that counts
        self._ended = np.zeros(num_envs, bool)  # by the environment's own word
        self._restarting: set[int] = set()
        self._copies[0].result = self._latest[0]
        first = self._readers[0]
        super().__init__(infer_spec(first, first.reset(0), options, with_state=False), self._readers)
        if not self.resets_singly:
            self._seed_watch = SeedWatch(Notes(quiet=True))  # it is this API that takes no seeds

    @staticmethod
    def fits(env: Any) -> bool:
        return "gymnasium.VectorEnv" in lineage(env)

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self._running[indices] = False
        if self.resets_singly:
            self._reset_singly(indices, seeds)
        elif not self._running.any():
            self._latest = self._split(*call(self._env.reset, seed=int(seeds[0])))
            self._ended[:] = False
        elif not self._ended[indices].all():
            raise EnvError(
                f"A {type(self._env.unwrapped).__name__} cannot reset one copy, so its episodes cannot be "
                "cut short. Give the environment a time limit of its own, in place of env.time_limit."
            )
        self._running[indices] = True
        self._restarting.difference_update(indices.tolist())
        ready = np.array([self._latest[index] is not None for index in indices.tolist()])
        self._begin(indices[ready], seeds[ready])
        for index in indices[~ready].tolist():  # nobody acts in the step that restarts it, so none learns
            self._restarting.add(index)
            self.observed.acts[index] = False
            for parts in self.observed.obs:
                for part in parts:
                    part[index] = 0

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> Mapping[str, np.ndarray]:
        env, playing = self._env, active.copy()
        playing[list(self._restarting)] = False
        if self._mode == "Disabled" and len(idle := np.flatnonzero(self._ended & ~active)):
            self._reset_singly(idle, idle)  # a finished copy refuses to step
        chosen = self._chosen(actions)
        joint = [
            reader.joint(chosen[index] if playing[index] else self._any_legal(index))
            for index, reader in enumerate(self._readers)
        ]
        space = env.single_action_space
        empty: Any = create_empty_array(space, self.num_envs)
        observations, *answers, infos = call(env.step, concatenate(space, joint, empty))
        reward, terminated, truncated = map(to_numpy, answers)
        self._ended = (terminated.reshape(self.num_envs, -1) | truncated.reshape(self.num_envs, -1)).all(1)
        self._latest = self._split(observations, infos)
        for index, copy in enumerate(self._copies):
            observation, info = self._latest[index]
            if self._ended[index] and self._mode == "SameStep":
                observation, info = self._final(info)
            elif self._ended[index]:
                self._latest[index] = None
            copy.result = observation, reward[index], terminated[index], truncated[index], info
        logged = super().step(actions, playing)
        restarted = np.array(sorted(self._restarting), int)
        self._restarting.clear()
        self._begin(restarted, restarted)
        self._running = active & ~self._ended
        return logged

    def render(self, index: int) -> np.ndarray | None:
        frames = self._env.render()
        return None if frames is None else frames[index]

    def _seed_in_words(self, index: int) -> str:
        return super()._seed_in_words(index) if self._seeds_singly else ""

    def close(self) -> None:
        self._env.close()

    def _begin(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        for index in indices.tolist():
            self._copies[index].result = self._latest[index]
        if len(indices):
            super().reset(indices, seeds)

    def _reset_singly(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        chosen = dict(zip(indices.tolist(), seeds.tolist()))
        mask = np.isin(np.arange(self.num_envs), indices)
        seed = [chosen.get(index) for index in range(self.num_envs)] if self._seeds_singly else int(seeds[0])
        options = {} if mask.all() else {"options": {"reset_mask": mask}}
        shown = self._split(*call(self._env.reset, seed=seed, **options))
        for index in chosen:
            self._latest[index] = shown[index]
        self._ended[indices] = False

    def _any_legal(self, index: int) -> dict[Any, Any]:
        """Actions for a copy whose step does not count, but which must be stepped with the rest."""
        tick = Tick({}, {}, (), ())
        if self._latest[index] is not None:
            self._copies[index].result = self._latest[index]
            tick = self._readers[index].reset(0)
            tick = self._mask_methods[index].add_to(tick) if self._mask_methods else tick
        chosen = {}
        for agent, (number, _, _) in self.spec.places.items():
            codec = self.spec.groups[number].action
            mask, action = np.ones(codec.choices, bool), np.zeros(codec.width, codec.dtype)
            if agent in self.spec.mask_readers and agent in tick.observations:
                reader = self.spec.mask_readers[agent]
                reader.read(tick.observations[agent], tick.infos.get(agent), mask, self._notes.say)
            for branch, legal in enumerate(np.split(mask, np.cumsum(codec.branches, dtype=int))[:-1]):
                action[branch] = legal.argmax()
            chosen[agent] = codec.decode(action)
        return chosen

    def _final(self, info: Mapping) -> tuple[Any, Any]:
        if "final_obs" not in info:
            raise EnvError(
                "The vector environment resets in the same step, but gives no info['final_obs']. Put each "
                "finished copy's last observation there."
            )
        return info["final_obs"], info.get("final_info", {})

    def _split(self, observations: Any, infos: Mapping) -> list[Any]:
        """The observation and the info of each copy, from a result that has just come."""
        self._masks = None
        rows = iterate(self._batch_space, to_numpy(observations))
        return [(row, _info_of(infos, index, len(self._copies))) for index, row in enumerate(rows)]

    def _mask_of(self, method: str, index: int) -> Any:
        if self._masks is None:
            self._masks = call(self._env.unwrapped.call, method)
        return self._masks[index]


def _info_of(infos: Mapping, index: int, copies: int) -> dict[str, Any]:
    """`infos[key]` has a value for each copy, and `infos['_' + key]` says which of them are real."""
    info = {}
    for key, values in infos.items():
        present = infos.get(f"_{key}")
        if str(key).startswith("_") or (present is not None and not present[index]):
            continue
        if isinstance(values, Mapping):
            info[key] = _info_of(values, index, copies)
        elif getattr(values, "shape", ())[:1] == (copies,) or (
            isinstance(values, list) and len(values) == copies
        ):
            info[key] = values[index]
    return info
