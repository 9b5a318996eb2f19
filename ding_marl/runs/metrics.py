"""metrics.jsonl: its rows, and writing them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ding_marl.envs import EnvSpec
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Episodes
from ding_marl.errors import ConfigError, notice
from ding_marl.runs.events import Events
from ding_marl.runs.files import GrowingFile
from ding_marl.runs.folder import PathLike, RunFolder
from ding_marl.runs.outages import Outage, cannot_write, once_released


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


def evaluation_metrics(
    episodes: Episodes, spec: EnvSpec, per_agent: bool, options: EnvOptions
) -> dict[str, float]:
    metrics = episode_metrics("eval", episodes, spec, per_agent)
    scenarios = episodes.by_scenario(options.evaluated_scenarios())
    for name, own in scenarios.items():
        metrics |= episode_metrics(f"eval/scenario/{name}", own, spec, False)
    if scenarios:
        metrics["eval/worst_return"] = min(float(own.returns.mean()) for own in scenarios.values())
    return metrics


class MetricsWriter:
    """Once it is made, nothing that goes wrong here stops a run. Rows wait in memory until they fit."""

    def __init__(
        self,
        folder: RunFolder,
        keep_rows: int,
        unwritten: Sequence[str] = (),
        config: Mapping[str, Any] | None = None,
    ) -> None:
        """Rows past `keep_rows` came after the checkpoint that is being resumed, and are dropped. The
        checkpoint itself holds the last of the others, `unwritten`, if the file could not take them.
        """
        try:
            data = once_released(folder.metrics.read_bytes) if folder.metrics.exists() else b""
        except OSError as error:
            raise cannot_write(folder.metrics, error) from None
        lines = data.split(b"\n")[:-1][: keep_rows - len(unwritten)]
        self.rows = len(lines) + len(unwritten)
        if self.rows < keep_rows:
            notice(f"'{folder.metrics}' has lost {keep_rows - self.rows} of its rows; going on without them.")
        self._file = GrowingFile(folder.metrics, sum(len(line) + 1 for line in lines))
        self._outage, self._unwritten = Outage("the metrics"), list(unwritten)
        self._file.pending += "".join(unwritten).encode()
        self._events = Events(folder.tensorboard, config or {})
        self.earlier: list[dict[str, Any]] = []  # the rows that are kept
        for number, line in enumerate([*lines, *map(str.encode, unwritten)], 1):
            try:
                if line.strip() and isinstance(row := json.loads(line), dict):
                    self.earlier.append(row)
                    self._events.add(row)
            except ValueError:
                notice(f"Line {number} of '{folder.metrics}' is not JSON. Mend or delete it after the run.")
        self.flush()

    def write(self, row: Mapping[str, Any]) -> None:
        self._unwritten.append(json.dumps(row) + "\n")
        self._file.pending += self._unwritten[-1].encode()
        self.rows += 1
        self._events.add(row)
        self.flush()

    def flush(self, durably: bool = False) -> list[str]:
        """Gives the lines that are still not in the file."""
        self._outage.attempt(lambda: self._file.flush(durably))
        if not self._file.pending:
            self._unwritten = []
        self._events.flush()
        return self._unwritten.copy()

    def close(self) -> None:
        if unwritten := self.flush():
            notice(f"'{self._file.path}' lacks its last {len(unwritten)} rows. A resume writes them.")
