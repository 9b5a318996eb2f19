"""Watching evaluation episodes: a video of the first, and a table of every step."""

import csv
import math
from pathlib import Path
from typing import Any

import numpy as np

from ding_marl.config.imports import describe_failure
from ding_marl.envs.runner import Runner
from ding_marl.errors import ConfigError, import_extra, notice
from ding_marl.runs.files import replacing, require_output

_FRAMES_PER_SECOND = 10
_MOST_FRAMES = 1000
_COLUMNS = ("episode", "step", "team_reward", "action", "reward", "info")


class Video:
    def __init__(self, path: Path, runner: Runner) -> None:
        require_output(path, ".gif", ".mp4")
        self._imageio = import_extra("imageio.v3", "video")
        if path.suffix.lower() == ".mp4":
            import_extra("imageio_ffmpeg", "video")
        self._path, self._env = path, runner.env
        self._frames: list[np.ndarray] = []
        self._cut = False

    def watch(self, episode: np.ndarray, actions: list[np.ndarray] | None) -> None:
        if episode[0] > 0:
            return
        if len(self._frames) == _MOST_FRAMES:
            self._cut = True
            return
        try:
            frame, cause = self._env.render(0), "render() gave no picture"
        except Exception as error:
            frame, cause = None, describe_failure(error)
        if not isinstance(frame, np.ndarray) or frame.ndim != 3 or frame.shape[2] not in (3, 4):
            raise ConfigError(
                f"This environment cannot render a video: {cause}. Its factory should take "
                "render_mode='rgb_array', and render() should then return an [H, W, 3] uint8 array."
            )
        if frame.dtype.kind == "f" and frame.max() <= 1:  # as whole numbers, this would be black
            frame = np.rint(frame * 255)
        self._frames.append(frame[..., :3].astype(np.uint8))

    def save(self) -> None:
        # One size for all, and an even one for H.264.
        height, width = (math.ceil(max(f.shape[axis] for f in self._frames) / 2) * 2 for axis in (0, 1))
        frames = np.empty((len(self._frames), height, width, 3), np.uint8)
        while self._frames:  # emptied on the way, since a long video takes a gigabyte
            frame = self._frames.pop()
            margins = (0, height - frame.shape[0]), (0, width - frame.shape[1]), (0, 0)
            frames[len(self._frames)] = np.pad(frame, margins, "edge")
        suffix = self._path.suffix.lower()
        gif = dict(duration=1000 / _FRAMES_PER_SECOND, loop=0)
        mp4 = dict(fps=_FRAMES_PER_SECOND, macro_block_size=2)
        encoded = self._imageio.imwrite(
            "<bytes>", frames, extension=suffix, **(gif if suffix == ".gif" else mp4)
        )
        with replacing(self._path) as draft:
            draft.write_bytes(encoded)
        if self._cut:
            notice(f"The episode is longer than its video, which stops after {_MOST_FRAMES:,} frames.")


class Trace:
    """One row a step: the actions taken, in the environment's own units, rewards, and `info` numbers."""

    def __init__(self, path: Path, runner: Runner) -> None:
        require_output(path, ".csv")
        self._path, self._runner = path, runner
        self._rows: list[dict[str, Any]] = []
        self._acts = runner.observed.acts[0].copy()

    def watch(self, episode: np.ndarray, actions: list[np.ndarray] | None) -> None:
        runner, spec = self._runner, self._runner.env.spec
        if actions is not None:
            row = {
                "episode": episode[0],
                "step": runner.observed.clock[0] - 1,
                "team_reward": runner.team_reward[0],
            }
            for agent, (number, member, place) in spec.places.items():
                if self._acts[place]:
                    row |= _cells(
                        f"action/{agent}", spec.groups[number].action.decode(actions[number][0, member])
                    )
                row[f"reward/{agent}"] = runner.outcome.reward[0, place]
            self._rows.append(row | {f"info/{name}": values[0] for name, values in runner.step_info.items()})
        self._acts = runner.observed.acts[0].copy()

    def save(self) -> None:
        # By kind: with turns, some columns first appear in later rows.
        seen = dict.fromkeys(name for row in self._rows for name in row)
        columns = sorted(seen, key=lambda name: _COLUMNS.index(name.partition("/")[0]))
        with replacing(self._path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(self._rows)


def _cells(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict) and not isinstance(value, tuple) and np.ndim(value) == 0:
        return {name: value}
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        column: cell for key, member in members for column, cell in _cells(f"{name}/{key}", member).items()
    }
