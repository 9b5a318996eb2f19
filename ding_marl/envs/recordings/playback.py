"""A recording as a batched environment, so that it is read as live play is."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ding_marl.data import Observed, tree
from ding_marl.envs.batched import BatchedEnv
from ding_marl.envs.codec import ObservationCodec
from ding_marl.envs.legality import illegal
from ding_marl.envs.spec import EnvSpec
from ding_marl.errors import ConfigError, suggest

_BY_AGENT = ("observations", "action_masks", "actions", "rewards")
_LISTS = ("waiting", "terminated", "truncated")
_KEYS = (*_BY_AGENT, *_LISTS, "state", "shared_reward", "end")


class _Episode:
    """`line` is that of `step`."""

    def __init__(self, path: Path) -> None:
        self.path, self.step = path, -1
        self.line: dict[str, Any] = {}
        with self.blamed():
            self._lines = iter([line for line in path.read_bytes().splitlines() if line.strip()])

    def advance(self) -> None:
        self.step += 1
        if (text := next(self._lines, None)) is None:
            raise ValueError('the file stops before a line with "end", so it may have been cut short')
        try:
            self.line = line = json.loads(text)
        except ValueError as error:
            raise ValueError(f"the line is not whole JSON ({error}), so it may have been cut short") from None
        if not isinstance(line, dict):
            raise ValueError("the line is not a JSON object")
        for key, value in line.items():
            if key not in _KEYS:
                raise ValueError(
                    f"the key '{key}' is unknown.{suggest(key, _KEYS)} There are: {', '.join(_KEYS)}"
                )
            if not isinstance(value, dict if key in _BY_AGENT else list if key in _LISTS else object):
                raise ValueError(
                    f"'{key}' must be {'a list of agents' if key in _LISTS else 'an object by agent'}"
                )
        if "end" in line and line["end"] not in ("terminated", "truncated"):
            raise ValueError(f'"end" is {line["end"]!r}, and must be "terminated" or "truncated"')
        if "end" in line and (not self.step or line.get("actions") or next(self._lines, None)):
            raise ValueError('"end" belongs on the last line, which follows the last actions and has none')

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, TypeError) as error:
            raise ConfigError(
                f"Step {max(self.step, 0)} of the recorded episode '{self.path}' is unusable: {error}. "
                "Mend or remove that file, or record again in this environment."
            ) from None


class Playback(BatchedEnv):
    """Each reset begins the next file, whatever the seed."""

    def __init__(self, files: Sequence[Path], spec: EnvSpec, num_envs: int) -> None:
        super().__init__(spec, num_envs)
        self._files, self._episodes = iter(files), dict[int, _Episode]()
        self._places = {str(agent): (agent, *place) for agent, place in spec.places.items()}
        self._known = set(map(str, spec.description["env_agents"]))
        self.actions = spec.allocate_actions(num_envs)  # those of each copy's present step
        self.lacks: dict[str, Path] = {}  # what values cannot be learned without, and a file that lacks it
        self.have_acted = np.zeros(spec.agent_num, bool)

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        for copy in indices.tolist():
            self._episodes[copy] = episode = _Episode(next(self._files))
            with episode.blamed():
                episode.advance()
                self._show(copy, episode.line)

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        for copy in np.flatnonzero(active).tolist():
            episode = self._episodes[copy]
            with episode.blamed():
                self._pay(copy, episode.line)
                episode.advance()
                self._show(copy, episode.line)

    def _pay(self, copy: int, line: dict[str, Any]) -> None:
        outcome = self.outcome
        if "rewards" not in line:
            self._lack("rewards", copy)
        for name, (_, _, _, place) in self._of_team(line, "rewards"):
            if not isinstance(reward := line["rewards"][name], int | float) or not abs(reward) < 3e38:
                raise ValueError(f"the reward of agent '{name}' is {reward!r}")
            outcome.reward[copy, place] = reward
        outcome.shared[copy] = bool(line.get("shared_reward"))
        for key in ("terminated", "truncated"):
            getattr(outcome, key)[copy] = self._flags(line, key)

    def _show(self, copy: int, line: dict[str, Any]) -> None:
        observed, outcome = tree.index(self.observed, slice(copy, copy + 1)), self.outcome
        shown = self._flags(line, "observations")
        observed.acts[0] = self._flags(line, "actions")
        if "end" in line:
            outcome.done[copy] = True
            if line["end"] == "truncated":
                outcome.truncated[copy] |= observed.alive[0] & ~outcome.terminated[copy]
            observed.alive[0] = outcome.truncated[copy]
            observed.acts[0] = shown & ~self._flags(line, "waiting")
            if (observed.alive[0] & ~shown & (not self.spec.turn_based or not shown.any())).any():
                self._lack("last observations", copy)
        else:
            waiting = self._flags(line, "waiting")
            if self.spec.turn_based and "waiting" not in line:  # everyone who has not left
                left = (outcome.terminated[copy] | outcome.truncated[copy]) & (self._episodes[copy].step > 0)
                waiting = observed.alive[0] & ~left
            observed.alive[0] = observed.acts[0] | waiting
            self.have_acted |= observed.acts[0]
            if "actions" not in line:
                raise ValueError('the line has neither "actions" nor "end"')
        for name, (agent, number, member, place) in self._places.items():
            try:
                if shown[place]:
                    self._see(agent, tree.index(observed, 0), line)
                elif not self._episodes[copy].step:  # it has seen nothing yet
                    tree.assign(observed.obs[number], (0, member), [0] * len(observed.obs[number]))
                if name in line.get("actions", ()):
                    if not shown[place]:
                        raise ValueError("it has an action, and no observation")
                    group, mask = self.spec.groups[number], tree.index(observed.mask[number], (0, member))
                    self.actions[number][copy, member] = action = group.action.encode(line["actions"][name])
                    if illegal(group.action, action, mask):
                        raise ValueError(f"the action {line['actions'][name]} is not legal there")
            except ValueError as error:
                raise ValueError(f"for agent '{name}', {error}") from None
        if self.spec.state and "state" in line:
            _read(self.spec.state, line["state"], tree.index(observed.state, 0), "state")
        elif self.spec.state and line.get("end") != "terminated":
            self._lack("the state", copy)

    def _see(self, agent: Any, observed: Observed, line: dict[str, Any]) -> None:
        number, member, _ = self.spec.places[agent]
        value, given = line["observations"][str(agent)], line.get("action_masks", {}).get(str(agent))
        _read(
            self.spec.groups[number].observation,
            value,
            tree.index(observed.obs[number], member),
            "observation",
        )
        if (masks := observed.mask[number]) is None:
            return
        if given is not None and np.shape(given) != masks.shape[1:]:
            raise ValueError(
                f"the action mask has shape {np.shape(given)}, and should have {masks.shape[1:]}"
            )
        if given is not None:
            masks[member] = given
        else:
            self.spec.mask_readers[agent].read(value, {}, masks[member], lambda *_: None)

    def _lack(self, what: str, copy: int) -> None:
        self.lacks.setdefault(what, self._episodes[copy].path)

    def _of_team(self, line: dict[str, Any], key: str) -> list[tuple[str, Any]]:
        """A recording may also hold the agents outside `env.team`."""
        for name in (names := list(map(str, line.get(key, ())))):
            if name not in self._known:
                raise ValueError(
                    f"'{key}' names the agent '{name}', but the agents are {sorted(self._known)}"
                )
        return [(name, self._places[name]) for name in names if name in self._places]

    def _flags(self, line: dict[str, Any], key: str) -> np.ndarray:
        return np.isin(np.arange(self.spec.agent_num), [place for _, (*_, place) in self._of_team(line, key)])


class RecordedPlayer:
    def __init__(self, playback: Playback) -> None:
        self._playback = playback

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        pass

    def forget(self, agents: np.ndarray) -> None:
        pass

    def act(self, observed: Observed) -> list[np.ndarray]:
        return self._playback.actions


def _read(codec: ObservationCodec, value: Any, out: list[np.ndarray], what: str) -> None:
    if isinstance(value, Mapping) and list(value) == ["encoded"]:
        if (shapes := list(map(np.shape, value["encoded"]))) != [part.shape for part in out]:
            raise ValueError(f"the {what} has parts of shapes {shapes}, not {[part.shape for part in out]}")
        tree.assign(out, ..., list(map(np.array, value["encoded"])))
    else:
        codec.encode(value, out, f"the {what}")
    if not all(np.isfinite(part).all() for part in out):
        raise ValueError(f"the {what} is not finite")
