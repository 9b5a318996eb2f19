"""Experiment trackers that a run's rows are sent to."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ding_marl.config import Component, option
from ding_marl.config.options import flatten
from ding_marl.errors import import_extra
from ding_marl.registry import SINK_REGISTRY

Row = Mapping[str, Any]


class TrackedRun(NamedTuple):
    id: str  # the same after a resume
    name: str
    folder: Path
    config: dict[str, Any]


class Sink(Protocol):
    """Its constructor takes its options, and should raise a ConfigError if it cannot work."""

    def open(self, run: TrackedRun) -> int:
        """Begin the run's record, or go on with it. Gives the `env_step` of its last row, or 0."""

    def write(self, rows: Sequence[Row]) -> None:
        """Rows as in metrics.jsonl. Each is final: no resume will go back before it."""

    def close(self, summary: Mapping[str, Any]) -> None:
        """`summary` is as in summary.json."""


@SINK_REGISTRY.register("wandb")
class WeightsAndBiases:
    class Options(Component):
        project: str | None = option(None, "Default: `WANDB_PROJECT`, or else wandb's own choice.")
        entity: str | None = option(None, "The user or team that owns the project. Default: your own.")

    def __init__(self, project: str | None = None, entity: str | None = None) -> None:
        self._wandb, self._place = import_extra("wandb", "wandb"), {"project": project, "entity": entity}

    def open(self, run: TrackedRun) -> int:
        """Offline, nothing is known of an earlier record, so each new one gets every row."""
        self._run = self._wandb.init(
            **self._place,
            id=run.id,
            name=run.name,
            dir=run.folder,
            resume="allow",
            reinit="create_new",
            settings={"console": "off"},
        )
        self._run.config.update(run.config, allow_val_change=True)
        return max(self._run.step - 1, 0)

    def write(self, rows: Sequence[Row]) -> None:
        for row in rows:
            self._run.log(dict(row), step=row["env_step"], commit=True)

    def close(self, summary: Mapping[str, Any]) -> None:
        self._run.summary.update(dict(summary))
        self._run.finish(exit_code=int("error" in summary))


@SINK_REGISTRY.register("mlflow")
class MLflow:
    class Options(Component):
        uri: str | None = option(None, "Of the store. Default: `MLFLOW_TRACKING_URI`, or MLflow's local one.")
        experiment: str = option("ding-marl", "Its name. It is made if there is none.")

    def __init__(self, uri: str | None = None, experiment: str = "ding-marl") -> None:
        self._mlflow, self._uri, self._experiment = import_extra("mlflow", "mlflow"), uri, experiment

    def open(self, run: TrackedRun) -> int:
        self._client = client = self._mlflow.MlflowClient(self._uri)
        known = client.get_experiment_by_name(self._experiment)
        experiment = known.experiment_id if known else client.create_experiment(self._experiment)
        earlier = client.search_runs([experiment], f"tags.ding_marl_id = '{run.id}'")
        record = (
            earlier[0] if earlier else client.create_run(experiment, None, {"ding_marl_id": run.id}, run.name)
        )
        self._id, self._began = record.info.run_id, record.info.start_time
        client.update_run(self._id, "RUNNING")
        # A parameter cannot change, so a key that was edited for a resume shows its new value as a tag.
        values, then = {_key(key): str(value) for key, value in flatten(run.config)}, record.data.params
        entities = self._mlflow.entities
        client.log_batch(
            self._id,
            params=[entities.Param(key, value) for key, value in values.items() if key not in then],
            tags=[
                entities.RunTag(key, value) for key, value in values.items() if then.get(key, value) != value
            ],
        )
        return int(record.data.tags.get("last_row", 0))

    def write(self, rows: Sequence[Row]) -> None:
        # A point's time follows from its row, so that one sent twice is stored once.
        points = [
            self._mlflow.entities.Metric(
                _key(name), value, self._began + int(1000 * row["time/wall_seconds"]), row["env_step"]
            )
            for row in rows
            for name, value in row.items()
            if isinstance(value, int | float)
        ]
        self._client.log_batch(self._id, metrics=points)
        self._client.set_tag(self._id, "last_row", rows[-1]["env_step"])

    def close(self, summary: Mapping[str, Any]) -> None:
        for key, value in flatten(summary, "summary."):
            self._client.set_tag(self._id, _key(key), value)
        status = "FAILED" if "error" in summary else "FINISHED" if summary["stop_reason"] else "KILLED"
        self._client.set_terminated(self._id, status)


def _key(name: str) -> str:
    """In the characters that MLflow allows."""
    return re.sub(r"[^\w ./-]", "_", name)
