"""Ordinary environments, stepped one after another, as a BatchedEnv."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ding_marl.config.imports import describe_failure
from ding_marl.envs.adapters.base import Adapter, Tick, reward_of
from ding_marl.envs.adapters.mask_method import MaskMethod
from ding_marl.envs.batched import BatchedEnv
from ding_marl.envs.blame import Unusable, blame, is_ours
from ding_marl.envs.info import info_numbers
from ding_marl.envs.restarts import Crash
from ding_marl.envs.seeding import SeedWatch
from ding_marl.envs.spec import EnvSpec
from ding_marl.errors import suggest

NUMBERS = {float, int, np.float64, np.float32}


class AdaptedEnvs(BatchedEnv):
    def __init__(
        self, spec: EnvSpec, adapters: Sequence[Adapter], first_copy: int = 0, seeds_globals: bool = False
    ) -> None:
        """`first_copy` is the number of the first of these among all copies, for messages."""
        super().__init__(spec, len(adapters))
        self.adapters = list(adapters)
        self._first_copy = first_copy
        self._notes, self._seed_watch = adapters[0].notes, SeedWatch(adapters[0].notes, seeds_globals)
        method = spec.description.get("mask_method")
        self._mask_methods = [MaskMethod(adapter, method) for adapter in adapters] if method else None
        self._is_plain = not (spec.turn_based or method) and all(
            group.observation.plain_shape for group in spec.groups
        )
        self._steps, self._seeds = [0] * len(adapters), [0] * len(adapters)
        self.busy = np.zeros(len(adapters), bool)  # the copy that is being called, for a watcher outside
        self.crashes: list[Crash] | None = None
        self.crash_advice = ""
        self.team_keys: Collection[str] = ()  # of `info`, which only `team` and only a mover reports
        self.team: Collection[Any] = spec.places
        self.ticks = [Tick({}, {}, (), ())] * len(adapters)
        self.write_into(self.observed, self.outcome)

    def write_into(self, observed: Any, outcome: Any) -> None:
        """Use these arrays from now on."""
        self.observed, self.outcome = observed, outcome
        # Views made once, since making them costs more than filling them.
        self._slots = [
            {
                agent: (
                    self.spec.groups[number],
                    [part[index, member] for part in observed.obs[number]],
                    None if observed.mask[number] is None else observed.mask[number][index, member],
                )
                for agent, (number, member, _) in self.spec.places.items()
            }
            for index in range(self.num_envs)
        ]
        self._states = [[part[index] for part in observed.state] for index in range(self.num_envs)]

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        # An agent that waits for its first turn has seen nothing, least of all the last episode.
        for parts, mask in zip(self.observed.obs, self.observed.mask):
            for part in parts:
                part[indices] = 0
            if mask is not None:
                mask[indices] = True
        with self._seed_watch.borrowing():
            for index, seed in zip(indices.tolist(), seeds.tolist()):
                self._reset_copy(index, seed)

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> Mapping[str, np.ndarray]:
        logged: dict[str, np.ndarray] = {}
        chosen = self._chosen(actions)
        with self._seed_watch.borrowing():
            for index in np.flatnonzero(active).tolist():
                if numbers := self._step_copy(index, chosen[index]):
                    self._log(logged, index, numbers)
        return logged

    def first_misfit(self, tick: Tick) -> str | None:
        """What in the tick of a reset does not fit the spec, if anything."""
        try:
            self._observe(0, tick)
        except Unusable as error:
            return str(error)
        return None

    def simulator(self, index: int) -> Any:
        return self.adapters[index].env

    def latest_tick(self, index: int) -> Tick:
        return self.ticks[index]

    def own_observations(self, index: int) -> Mapping[Any, Any]:
        return self.latest_tick(index).observations

    def native(self, index: int) -> tuple[Any, Any]:
        tick = self.latest_tick(index)
        if self.spec.language == "dict":
            return {agent: tick.observations[agent] for agent in tick.acting}, tick.infos
        if self.spec.language == "single":
            return self.spec.in_language(tick.observations), self.spec.in_language(tick.infos)
        if tick.team_info is None:  # an info for each agent
            return self.spec.in_language(tick.observations), self.spec.in_language(tick.infos)
        info = dict(tick.team_info)
        if tick.infos and all("action_mask" in each for each in tick.infos.values()):
            info["action_mask"] = [each["action_mask"] for each in tick.infos.values()]
        return self.spec.in_language(tick.observations), info

    def render(self, index: int) -> np.ndarray | None:
        return self.adapters[index].env.render()

    def close(self) -> None:
        for adapter in self.adapters:
            adapter.close()

    def _reset_copy(self, index: int, seed: int) -> None:
        self._steps[index], self._seeds[index], self.busy[index] = 0, seed, True
        try:
            self._observe(index, self._seed_watch.call(self.adapters[index].reset, seed, seed, 0))
            self._seed_watch.began(seed, self.observed.obs, index)
        except Exception as error:
            self._fail(index, error)
        self.busy[index] = False

    def _step_copy(self, index: int, actions: dict[Any, Any]) -> Mapping[str, float]:
        """Gives the numbers to log."""
        self._steps[index] += 1
        self.busy[index], when = True, (self._seeds[index], self._steps[index])
        try:
            numbers = self._write(index, self._seed_watch.call(self.adapters[index].step, actions, *when))
        except Exception as error:
            self._fail(index, error)
            numbers = {}
        self.busy[index] = False
        return numbers

    def _write(self, index: int, tick: Tick) -> Mapping[str, float]:
        """Gives the numbers to log."""
        movers = self.ticks[index].acting
        if not (self._is_plain and self._write_uneventful(index, tick)):
            self._score(index, tick)
            self._observe(index, tick)
        numbers = info_numbers(tick.team_info, tick.infos) if tick.team_info or tick.infos else {}
        return self._of_the_team(numbers, tick, movers) if self.team_keys else numbers

    def _log(self, logged: dict[str, np.ndarray], index: int, numbers: Mapping[str, float]) -> None:
        for name, value in numbers.items():
            if name not in logged:
                logged[name] = np.full(self.num_envs, np.nan)
            logged[name][index] = value

    def _of_the_team(
        self, numbers: dict[str, float], tick: Tick, movers: Collection[Any]
    ) -> dict[str, float]:
        """In a game of turns, the `info` of an agent that waits is left over from its last move."""
        left_out = {
            agent
            for agent in self.spec.places
            if agent not in self.team or (self.spec.turn_based and agent not in movers)
        }
        own = info_numbers(
            tick.team_info, {key: info for key, info in tick.infos.items() if key not in left_out}
        )
        kept = {name: value for name, value in numbers.items() if name not in self.team_keys}
        return kept | {name: own[name] for name in self.team_keys if name in own}

    def _chosen(self, actions: Sequence[np.ndarray]) -> list[dict[Any, Any]]:
        """For each copy, the environment's own action for each agent that acts."""
        columns: dict[Any, Sequence[Any]] = {}
        for group, action in zip(self.spec.groups, actions):
            decoded = group.action.decode_each(action.reshape(-1, action.shape[-1]))
            columns |= {agent: decoded[member :: group.size] for member, agent in enumerate(group.agents)}
        return [
            {agent: columns[agent][index] for agent in tick.acting} for index, tick in enumerate(self.ticks)
        ]

    def _write_uneventful(self, index: int, tick: Tick) -> bool:
        """A short cut for the usual step: nobody came or went, and each has just a vector and a reward."""
        previous, rewards = self.ticks[index], tick.rewards
        if tick.done or tick.terminated or tick.truncated or type(rewards) is not dict:
            return False
        if tick.alive != previous.alive or tick.acting != previous.acting or len(rewards) != len(tick.acting):
            return False
        row, slots, places = self.outcome.reward[index], self._slots[index], self.spec.places
        for agent in tick.acting:
            (_, (vector,), mask), value, reward = slots[agent], tick.observations[agent], rewards.get(agent)
            is_vector = type(value) is np.ndarray and value.shape == vector.shape and value.dtype.kind == "f"
            if not is_vector or type(reward) not in NUMBERS:
                return False
            if mask is not None:
                if tick.infos.get(agent) is not None:
                    return False
                mask.fill(True)
            vector[:], row[places[agent][2]] = value, reward
        self.ticks[index] = tick
        if self.spec.state is not None:
            self._encode_state(index, tick)
        return True

    def _observe(self, index: int, tick: Tick) -> None:
        if self._mask_methods:
            tick = self._mask_methods[index].add_to(tick)
        previous, self.ticks[index] = self.ticks[index], tick
        if (
            tick.alive != previous.alive
            or tick.acting != previous.acting
            or tick.done
            or not self._steps[index]
        ):
            self._flag(self.observed.alive[index], tick.alive)
            self._flag(self.observed.acts[index], tick.acting)
        if tick.done and not tick.truncated:
            self._observe_if_possible(index, tick)
            return
        slots = self._slots[index]
        for agent in tick.acting:
            group, parts, mask = slots[agent]
            self._encode(agent, tick, group, parts, mask)
        for agent in (*tick.alive, *tick.truncated) if self.spec.turn_based else tick.truncated:
            if agent not in tick.acting and agent in tick.observations:
                self._encode(agent, tick, *slots[agent])
        if self.spec.state is not None:
            self._encode_state(index, tick)

    def _observe_if_possible(self, index: int, tick: Tick) -> None:
        """After a termination only curiosity reads the observation, and some environments give none."""
        for agent in tick.terminated:
            with contextlib.suppress(Unusable, KeyError):
                self._encode(agent, tick, *self._slots[index][agent])
        if self.spec.state is not None:
            with contextlib.suppress(Unusable):
                self._encode_state(index, tick)

    def _encode(
        self, agent: Any, tick: Tick, group: Any, parts: list[np.ndarray], mask: np.ndarray | None
    ) -> None:
        value = tick.observations[agent]
        try:
            group.observation.encode(value, parts)
            if mask is not None:
                self.spec.mask_readers[agent].read(value, tick.infos.get(agent), mask, self._notes.say)
        except ValueError as error:
            raise Unusable(f"agent {agent!r}: {error}") from None

    def _encode_state(self, index: int, tick: Tick) -> None:
        try:
            state = self.adapters[index].state()
        except Exception as error:
            if tick.done and not tick.truncated:
                return
            if is_ours(error):
                raise
            raise Unusable(
                f"state() raised {describe_failure(error)}. Mend it, or set env.global_state=observations"
            ) from error
        try:
            self.spec.state.encode(state, self._states[index], "state")  # type: ignore[union-attr]
        except ValueError as error:
            raise Unusable(str(error)) from None

    def _score(self, index: int, tick: Tick) -> None:
        outcome = self.outcome
        if isinstance(tick.rewards, float):
            outcome.reward[index], outcome.shared[index] = tick.rewards * self.observed.alive[index], True
        else:
            row, places = outcome.reward[index], self.spec.places
            for agent, reward in tick.rewards.items():
                if agent in places:
                    row[places[agent][2]] = reward_of(agent, reward)
                else:
                    self._name_stray_reward(agent, tick.rewards, self.ticks[index].acting)
        if tick.terminated or tick.truncated or tick.done:
            self._flag(outcome.terminated[index], tick.terminated)
            self._flag(outcome.truncated[index], tick.truncated)
            outcome.done[index] = tick.done

    def _name_stray_reward(self, key: Any, rewards: Mapping, acted: Any) -> None:
        guess = suggest(str(key), [str(agent) for agent in acted if agent not in rewards])
        if guess or self.spec.places.keys().isdisjoint(rewards):
            raise Unusable(
                f"rewards are given to {list(rewards)}, and {key!r} is no agent.{guess} Key them by the "
                f"agents {self.spec.agents}"
            )
        self._notes.say(
            "stray reward", f"There is a reward for {key!r}, which is no agent. It does not count."
        )

    def _flag(self, row: np.ndarray, agents: Any) -> None:
        row[:] = False
        for agent in agents:
            if agent not in self.spec.places:
                raise Unusable(f"agent {agent!r} is not in possible_agents. Add it there")
            row[self.spec.places[agent][2]] = True

    def _seed_in_words(self, index: int) -> str:
        return f"\nThe episode's seed was {self._seeds[index]}."

    def _fail(self, index: int, error: Exception) -> None:
        """Raise, or record a crash. A value that is unusable is a mistake, which no restart would mend."""
        place = f"Env copy {self._first_copy + index}, step {self._steps[index]} of its episode"
        fault = blame(place, error, advice=self.adapters[index].advice(error))
        message = f"{fault}{self._seed_in_words(index)}"
        if isinstance(error, Unusable) or is_ours(error):
            raise type(fault)(message) from error
        if self.crashes is None:
            raise type(fault)(f"{message} {self.crash_advice}".rstrip()) from error
        self.crashes.append(Crash(index, message))
