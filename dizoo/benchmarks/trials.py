"""One seed of one config: training it against a CPU clock, scoring it, and keeping both in its folder."""

import json
import math
import shutil
import time
from pathlib import Path
from typing import Any

from ding_marl import ConfigError, load_metrics, resume, serial_pipeline
from ding_marl.config.options import flatten
from ding_marl.middleware import Context
from ding_marl.runs.files import write_text
from ding_marl.runs.folder import RunFolder
from ding_marl.studies.report.reading import read_summary
from ding_marl.training.config import load_config
from ding_marl.training.schema import Config
from dizoo.benchmarks.references import reference_of, score_in_reference

RECORD = "benchmark.json"
_OUT_OF_TIME = "cpu_minutes"
_NO_EFFECT = ("exp_name", "log.", "checkpoint.")

Record = dict[str, Any]


class CpuClock:
    """A stage that counts this process's CPU time. Its state is in the checkpoint, so it spans resumes."""

    def __init__(self, limit_seconds: float) -> None:
        self._limit, self._zero = limit_seconds, time.process_time()
        self.at_evaluation: dict[str, float] = {}  # by step

    @property
    def seconds(self) -> float:
        return time.process_time() - self._zero

    def __call__(self, ctx: Context) -> None:
        self.finish(ctx)
        if self.seconds >= self._limit:
            ctx.stop(_OUT_OF_TIME)

    def finish(self, ctx: Context) -> None:
        if ctx.evaluation is not None:
            self.at_evaluation[str(ctx.env_step)] = self.seconds

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "at_evaluation": self.at_evaluation}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._zero -= state["seconds"]
        self.at_evaluation = state["at_evaluation"]


def trial_config(source: str, seed: int) -> Config:
    """In one process and on one thread, so that the clock sees all the work."""
    values = load_config(source, {"seed": seed, "threads": 1, "log": {"quiet": True}}).as_dict()
    return load_config(values | {"env_manager": {}, "collector": {}}).with_fixed_horizons()


def difference(run: Path, config: Config) -> str | None:
    """The first setting in which the folder's run is not one of `config`, if there is any."""
    folder = RunFolder(run)
    if not folder.config.exists():
        return None
    try:
        then = dict(flatten(load_config(folder.config).recordable()[0]))
    except ConfigError as error:
        return f"a config that no longer loads ({error})"
    now = dict(flatten(config.recordable()[0]))
    for key in now | then:
        if then.get(key) != now.get(key) and not key.startswith(_NO_EFFECT):
            return f"{key}={then.get(key)}, but the config now has {now.get(key)}"
    return None


def read_record(run: Path) -> Record | None:
    file = run / RECORD
    return json.loads(file.read_text(encoding="utf-8")) if file.exists() else None


def prepare_folder(run: Path, config: Config, redo: bool) -> None:
    """Refuse a folder that holds a run of other settings or, with `redo`, empty it."""
    if (found := difference(run, config)) is not None:
        if not redo:
            raise ConfigError(
                f"'{run}' was trained with {found}. Give --redo to replace it, or another --out."
            )
        shutil.rmtree(run)


def run_trial(run: Path, config: Config, cpu_minutes: float | None, jax_python: str | None) -> Record:
    """Do whatever is not done yet of training and scoring."""
    record, limit = read_record(run), math.inf if cpu_minutes is None else cpu_minutes
    if record is None or (record["cpu_limit"] is not None and record["cpu_limit"] < limit):
        (run / RECORD).unlink(missing_ok=True)
        record = _train(run, config, limit)
        write_text(run / RECORD, json.dumps(record))
    episodes = reference_of(config.env).episodes
    if record.get("episodes") != episodes:
        score = score_in_reference(run, config.env, config.seed, jax_python)
        record |= {"episodes": episodes, "score": round(score, 4)}
        write_text(run / RECORD, json.dumps(record))
    return record


def _train(run: Path, config: Config, cpu_minutes: float) -> Record:
    folder, clock = RunFolder(run), CpuClock(60 * cpu_minutes)
    if folder.holds_a_run():
        resume(run, stages=[clock])
    else:
        serial_pipeline(config.as_dict(), stages=[clock], out_dir=run)
    summary, info_key = read_summary(folder), reference_of(config.env).info_key
    metric = f"eval/info/{info_key}" if info_key else "eval/mean_return"
    return {
        "seed": config.seed,
        "steps": summary["env_step"],
        "cpu_minutes": round(clock.seconds / 60, 2),
        "cpu_limit": cpu_minutes if summary["stop_reason"] == _OUT_OF_TIME else None,
        # The step, the CPU seconds and the score of each evaluation in the training environment.
        "curve": [
            [
                row["env_step"],
                round(clock.at_evaluation[str(row["env_step"])], 1),
                float(f"{row[metric]:.4g}"),
            ]
            for row in load_metrics(run)
            if metric in row and str(row["env_step"]) in clock.at_evaluation
        ],
    }
