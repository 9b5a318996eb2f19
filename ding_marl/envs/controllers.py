"""Rule-based controllers, which play in the environment's own language."""

import inspect
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from ding_marl.config.imports import describe_failure, is_file_name, load_object
from ding_marl.config.sent_files import relocated
from ding_marl.data.record import Observed
from ding_marl.envs.batched import BatchedEnv
from ding_marl.errors import ConfigError, RunError


def names_a_controller(text: str) -> bool:
    """Whether `text` is FILE.py:CLASS or package.module:CLASS, and not a folder."""
    source, _, name = text.rpartition(":")
    is_source = is_file_name(source) or all(word.isidentifier() for word in source.split("."))
    return is_source and all(word.isidentifier() for word in name.split(".")) and not Path(text).is_dir()


def load_controller(name: str) -> Any:
    return load_object(relocated(name))


class ControllerPlayer:
    """Lets a controller play `agents`. A class or a function makes one for each copy of the environment, and
    is given that copy if it needs an argument `env`.
    """

    def __init__(self, controller: Any, env: BatchedEnv, agents: Collection[Any]) -> None:
        self._env, self._given = env, controller
        self._places = {agent: env.spec.places[agent] for agent in agents}
        self._columns = [place for _, _, place in self._places.values()]
        self._is_made = not isinstance(controller, type) and (
            hasattr(controller, "act") or not callable(controller)
        )
        if self._is_made and env.num_envs > 1:
            raise ConfigError("Each copy of the environment needs a controller of its own. Name its class.")
        self._wants_env = not self._is_made and _asks_for_env(controller)
        self._simulators = [self._simulator(copy) for copy in range(env.num_envs)]
        self._controllers = [self._make(simulator) for simulator in self._simulators]
        self._seeds = np.zeros(env.num_envs, np.int64)
        self._takes_infos = _takes_two(self._controllers[0].act)

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self._seeds[indices] = seeds
        for copy in indices.tolist():
            if (simulator := self._simulator(copy)) is not self._simulators[copy]:  # rebuilt after a crash
                self._simulators[copy], self._controllers[copy] = simulator, self._make(simulator)
            _call(self._controllers[copy].reset)

    def forget(self, agents: np.ndarray) -> None:
        pass

    def act(self, observed: Observed) -> list[np.ndarray]:
        spec = self._env.spec
        blank = spec.allocate_actions(self._env.num_envs)
        actions = [each.astype(np.float64) if each.dtype.kind == "f" else each for each in blank]
        for copy in np.flatnonzero(observed.acts[:, self._columns].any(1)).tolist():
            observations, infos = self._env.native(copy)
            if spec.language == "dict":
                observations = {agent: seen for agent, seen in observations.items() if agent in self._places}
            answer = _call(self._controllers[copy].act, observations, *([infos] if self._takes_infos else []))
            try:
                chosen = spec.by_agent(answer, "actions")
                for agent, (number, member, place) in self._places.items():
                    if observed.acts[copy, place]:
                        if chosen.get(agent) is None:
                            raise ValueError(f"there is no action for agent {agent!r}")
                        actions[number][copy, member] = spec.groups[number].action.encode(chosen[agent])
            except ValueError as error:
                raise RunError(
                    f"The actor's answer at step {observed.clock[copy]} is unusable: {error}. The episode's "
                    f"seed was {self._seeds[copy]}."
                ) from None
        return actions

    def _simulator(self, copy: int) -> Any:
        return self._env.simulator(copy) if self._wants_env else None

    def _make(self, simulator: Any) -> Any:
        try:
            made = (
                self._given
                if self._is_made
                else self._given(**({"env": simulator} if self._wants_env else {}))
            )
        except Exception as error:
            how = "from the environment" if self._wants_env else "with no arguments"
            raise ConfigError(
                f"Could not make the actor '{getattr(self._given, '__name__', self._given)}' {how}: "
                f"{describe_failure(error)}\nThe only argument that it can ask for is `env`."
            ) from error
        if not all(callable(getattr(made, name, None)) for name in ("reset", "act")):
            raise ConfigError(
                f"An actor is 'random' or an object with reset() and act(observations, infos); got {made!r}."
            )
        return made


def _asks_for_env(make: Any) -> bool:
    """One with a default is the user's own argument, which happens to have that name."""
    try:
        env = inspect.signature(make).parameters.get("env")
    except ValueError:  # a built-in type
        return False
    return env is not None and env.default is env.empty


def _takes_two(method: Any) -> bool:
    try:
        inspect.signature(method).bind(None, None)
    except TypeError:
        return False
    return True


def _call(method: Any, *arguments: Any) -> Any:
    try:
        return method(*arguments)
    except Exception as error:
        raise RunError(f"The actor raised {describe_failure(error)}") from error
