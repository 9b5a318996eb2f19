"""Writing the episodes that an actor plays, in the format that `teacher.data` reads."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ding_marl.data import tree
from ding_marl.envs.codec import ObservationCodec
from ding_marl.envs.legality import illegal
from ding_marl.envs.recordings import MANIFEST, manifest_for
from ding_marl.envs.runner import Runner
from ding_marl.errors import ConfigError, RunError
from ding_marl.runs.files import write_text
from ding_marl.runs.outages import insist


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"'{folder}' is in use. Give a new folder, so that no recording is mixed or lost.")


class EpisodeFiles:
    """Watches one copy. Each episode is written as it ends, so a stopped recording keeps those so far."""

    def __init__(self, folder: Path, runner: Runner) -> None:
        self._folder, self._runner, self._spec = folder, runner, runner.env.spec
        self._lines: list[str] = []
        self._shown: dict[str, Any] = {}  # the beginning of the next line
        self._number = len(list(folder.glob("*.jsonl")))  # each scenario has its turn
        insist(lambda: folder.mkdir(parents=True, exist_ok=True))
        self._write(MANIFEST, [json.dumps(manifest_for(self._spec), indent=2)])

    def watch(self, episode: np.ndarray, actions: list[np.ndarray] | None) -> None:
        outcome = tree.index(self._runner.outcome, 0)
        if actions is not None:
            line = self._shown | {"actions": self._decoded(actions)}
            line["rewards"] = dict(zip(map(str, self._spec.agents), outcome.reward.tolist()))
            ends = {key: self._names(getattr(outcome, key)) for key in ("terminated", "truncated")}
            line |= {
                key: value for key, value in (ends | {"shared_reward": bool(outcome.shared)}).items() if value
            }
            self._lines.append(json.dumps(line))
        self._before = tree.map_arrays(np.copy, tree.index(self._runner.observed, 0))
        self._shown = self._seen()
        if actions is not None and outcome.done:
            self._lines.append(
                json.dumps(self._shown | {"end": "truncated" if outcome.truncated.any() else "terminated"})
            )
            self._write(f"episode_{self._number:06d}.jsonl", self._lines)
            self._lines, self._number = [], self._number + 1

    def save(self) -> None:
        pass

    def _seen(self) -> dict[str, Any]:
        observed, own = self._before, self._runner.env.own_observations(0)
        line: dict[str, Any] = {"observations": {}, "action_masks": {}}
        for agent, (number, member, place) in self._spec.places.items():
            if observed.alive[place] and (own is None or agent in own):
                codec, parts = self._spec.groups[number].observation, tree.index(observed.obs[number], member)
                line["observations"][str(agent)] = (
                    _encoded(codec, parts) if own is None else _plain(own[agent])
                )
                if (mask := observed.mask[number]) is not None:
                    line["action_masks"][str(agent)] = mask[member].astype(int).tolist()
        line["waiting"] = self._names(observed.alive & ~observed.acts)
        if self._spec.state and len(observed.state) == 1:  # images might be read in another layout
            line["state"] = _encoded(self._spec.state, observed.state)
        return {
            key: value for key, value in line.items() if value or (key == "waiting" and self._spec.turn_based)
        }

    def _decoded(self, actions: Sequence[np.ndarray]) -> dict[str, Any]:
        decoded = {}
        for agent, (number, member, place) in self._spec.places.items():
            codec, action = self._spec.groups[number].action, actions[number][0, member]
            if self._before.acts[place]:
                decoded[str(agent)] = value = _plain(codec.decode(action))
                if illegal(codec, codec.encode(value), tree.index(self._before.mask[number], member)):
                    raise RunError(
                        f"At step {len(self._lines)} of episode {self._number}, the actor gave agent "
                        f"{agent!r} the action {value}, which its mask forbids. Mend the actor; the earlier "
                        "episodes are kept."
                    )
        return decoded

    def _names(self, flags: np.ndarray) -> list[str]:
        return [str(agent) for agent, flag in zip(self._spec.agents, flags) if flag]

    def _write(self, name: str, lines: Sequence[str]) -> None:
        insist(lambda: write_text(self._folder / name, "".join(f"{line}\n" for line in lines)))


def _encoded(codec: ObservationCodec, parts: Sequence[np.ndarray]) -> Any:
    """Where the environment's own value is not to be had. A Box's is its encoding."""
    if codec.description["kind"] == "box":
        return parts[0].reshape(codec.description["shape"]).tolist()
    return {"encoded": [part.tolist() for part in parts]}


def _plain(value: Any) -> Any:
    """A copy that JSON can hold, since an environment may change its arrays in place."""
    if isinstance(value, Mapping):
        return {str(key): _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value
