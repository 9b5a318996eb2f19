"""metrics.jsonl, and the TensorBoard events that mirror it."""

import json
import os
from collections.abc import Mapping
from typing import Any

from ding_marl.envs import EnvSpec
from ding_marl.envs.runner import Episodes
from ding_marl.errors import ConfigError, notice
from ding_marl.runs.files import cannot_write, write_text
from ding_marl.runs.folder import PathLike, RunFolder


def load_metrics(run: PathLike) -> list[dict[str, Any]]:
    """A run's logged rows, oldest first: `pandas.DataFrame(load_metrics(run))` is its table."""
    file = RunFolder.existing(run).metrics
    # What follows the last newline is a row still being written, or one that a crash tore.
    *lines, _ = file.read_text(encoding="utf-8", errors="replace").split("\n") if file.exists() else [""]
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except ValueError as error:
            raise ConfigError(
                f"Line {number} of '{file}' is not JSON ({error}). Mend or delete that line."
            ) from None
    return rows


def episode_metrics(prefix: str, episodes: Episodes, spec: EnvSpec, per_agent: bool) -> dict[str, float]:
    metrics = {"mean_return": float(episodes.returns.mean()), "mean_length": float(episodes.lengths.mean())}
    if per_agent:
        metrics |= {
            f"agent_return/{agent}": float(mean)
            for agent, mean in zip(spec.agents, episodes.agent_returns.mean(0))
        }
    metrics |= {f"info/{name}": mean for name, mean in episodes.info_means().items()}
    return {f"{prefix}/{name}": value for name, value in metrics.items()}


class MetricsWriter:
    def __init__(self, folder: RunFolder, keep_rows: int) -> None:
        """Rows past `keep_rows` came after the checkpoint that is being resumed, and are dropped."""
        from tensorboardX import SummaryWriter

        lines = folder.metrics.read_bytes().split(b"\n")[:-1][:keep_rows] if folder.metrics.exists() else []
        if len(lines) < keep_rows:
            notice(
                f"'{folder.metrics}' has lost {keep_rows - len(lines)} of its rows; going on without them."
            )
        write_text(folder.metrics, b"".join(line + b"\n" for line in lines).decode(errors="replace"))
        kept = load_metrics(folder.path)
        self.rows = len(lines)
        self._path = folder.metrics
        try:
            # Events cannot be cut short, so they are written again from the rows.
            for events in folder.tensorboard.glob("events.out.tfevents.*"):
                events.unlink()
            self._events = SummaryWriter(str(folder.tensorboard), flush_secs=10)
        except OSError as error:
            raise cannot_write(folder.tensorboard, error) from None
        for row in kept:
            self._add_events(row)

    def write(self, row: Mapping[str, Any]) -> None:
        try:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(row) + "\n")
        except OSError as error:
            raise cannot_write(self._path, error) from None
        self.rows += 1
        self._add_events(row)

    def sync(self) -> None:
        try:
            with self._path.open("ab") as file:
                os.fsync(file.fileno())
        except OSError as error:
            raise cannot_write(self._path, error) from None

    def close(self) -> None:
        self._events.close()

    def _add_events(self, row: Mapping[str, Any]) -> None:
        from tensorboardX.proto.summary_pb2 import Summary

        values = [
            Summary.Value(tag=name, simple_value=value)
            for name, value in row.items()
            if isinstance(value, int | float)
        ]
        self._events.file_writer.add_summary(Summary(value=values), row["env_step"])
