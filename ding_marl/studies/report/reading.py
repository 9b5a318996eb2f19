"""Finding run folders, and reading what a report needs. No checkpoint is opened and no code is run."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ding_marl.config.files import read_file
from ding_marl.errors import ConfigError
from ding_marl.runs.folder import PathLike, RunFolder
from ding_marl.runs.metrics import load_metrics


@dataclass(frozen=True, eq=False)
class Run:
    path: Path  # as the user spelt it
    config: dict[str, Any]
    summary: dict[str, Any]
    rows: list[dict[str, Any]]

    @property
    def name(self) -> str:
        return str(self.config.get("exp_name") or self.path.resolve().name)

    @property
    def seed(self) -> Any:
        return self.config.get("seed", 0)

    @property
    def reference(self) -> bool:
        return self.summary.get("reference") is True

    @property
    def finished(self) -> bool:
        return self.reference or has_finished(self.summary, self.config.get("max_env_step", 0))

    @property
    def crashed(self) -> bool:
        return "error" in self.summary

    def series(self, metric: str, against: str = "env_step") -> tuple[np.ndarray, np.ndarray]:
        """The x and y of each row that has both."""
        points = [(row.get(against), row.get(metric)) for row in self.rows]
        x, y = np.array([point for point in points if all(map(is_number, point))], float).reshape(-1, 2).T
        return x, y


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def has_finished(summary: Mapping[str, Any], max_env_step: int) -> bool:
    """A run that stopped at an earlier, smaller budget has not."""
    if summary.get("stop_reason") == "max_env_step":
        return summary.get("env_step", 0) >= max_env_step
    return summary.get("stop_reason") is not None


def find_runs(paths: Iterable[PathLike]) -> list[Run]:
    """The run in each of `paths`, or the runs at any depth under it; each once."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(f"A run is given by its folder's path; got a {type(path).__name__}.")
        folders = list(run_folders(Path(path).expanduser()))
        if not folders:
            state = "holds no run" if Path(path).expanduser().exists() else "does not exist"
            raise ConfigError(f"'{path}' {state}. Give a run's folder, or a folder with runs under it.")
        for folder in folders:
            found.setdefault(folder.resolve(), folder)
    if not found:
        raise ConfigError("There are no runs to report. Give a run's folder, or a sweep's.")
    return [read_run(folder) for folder in found.values()]


def run_folders(root: Path) -> Iterator[Path]:
    seen = set()
    for folder, inner, files in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        if real in seen:  # a link back up the tree
            inner.clear()
        elif "config.yaml" in files and ("summary.json" in files or "metrics.jsonl" in files):
            inner.clear()
            yield Path(folder)
        seen.add(real)
        inner[:] = sorted(name for name in inner if not name.startswith("."))


def read_run(path: Path) -> Run:
    folder = RunFolder(path)
    config, rows = read_file(folder.config), load_metrics(path)
    if not isinstance(config.get("env"), dict) or not all(isinstance(row, dict) for row in rows):
        raise ConfigError(f"'{path}' was not written by ding-marl. Leave it out, or move it away.")
    return Run(path, config, read_summary(folder), rows)


def read_summary(folder: RunFolder) -> dict[str, Any]:
    """Empty if the run has not written one yet."""
    try:
        summary = json.loads(folder.summary.read_bytes())
        if not isinstance(summary, dict):
            raise ValueError("it is not a JSON object")
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"Could not read '{folder.summary}': {error}. Delete it, and resume the run to write it again."
        ) from None
    return summary
