"""Trackers hold the rows of metrics.jsonl, also across a kill."""

import json
import os
import subprocess
import sys
import time

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from ding_marl import ConfigError, Trainer, load_metrics, resume, serial_pipeline
from ding_marl.registry import SINK_REGISTRY
from tests import tasks
from tests.helpers import ROOT, brief


class Memory:
    runs, failures = {}, []

    def open(self, run):
        self.record = self.runs.setdefault(run.id, {"rows": [], "config": run.config})
        return max((row["env_step"] for row in self.record["rows"]), default=0)

    def write(self, rows):
        if self.failures and self.failures.pop():
            raise ConnectionError("no route")
        self.record["rows"] += rows

    def close(self, summary):
        self.record["summary"] = summary


@pytest.fixture(autouse=True)
def memory(monkeypatch):
    SINK_REGISTRY.names()
    monkeypatch.setitem(SINK_REGISTRY._entries, "memory", Memory)
    monkeypatch.setattr(Memory, "runs", {})


def tracked(folder, settings=None, **arguments):
    values = brief("mappo", {"log.to": "memory", "log.every_steps": 64} | (settings or {}))
    return serial_pipeline(values, env_fn=tasks.Task, max_env_step=640, out_dir=folder, **arguments)


def test_a_sink_never_holds_rows_that_a_resume_drops(tmp_path):
    def crash(ctx):
        if ctx.env_step == 448:
            raise MemoryError

    with pytest.raises(MemoryError):
        tracked(tmp_path, stages=[crash])
    (record,) = Memory.runs.values()
    assert (
        len(load_metrics(tmp_path)) == 6
        and not record["rows"]
        and "MemoryError" in record["summary"]["error"]
    )
    resume(tmp_path, env_fn=tasks.Task)
    resume(tmp_path, 768, env_fn=tasks.Task)
    assert len(Memory.runs) == 1 and record["rows"] == load_metrics(tmp_path) and len(record["rows"]) == 12
    assert record["summary"] == json.loads((tmp_path / "summary.json").read_text())
    assert record["config"]["policy"]["type"] == "mappo"


def test_rows_are_sent_at_each_checkpoint(tmp_path):
    sent = []
    tracked(
        tmp_path,
        {"checkpoint.every_seconds": 0},
        stages=[lambda _: sent.extend(len(each["rows"]) for each in Memory.runs.values())],
    )
    assert sent == list(range(10))


def test_a_sink_that_fails_costs_a_warning_and_catches_up(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Memory, "failures", [True, False, False])
    tracked(tmp_path, {"checkpoint.every_seconds": 0})
    assert capsys.readouterr().err.count("The tracker 'memory' failed (ConnectionError") == 1
    assert [each["rows"] for each in Memory.runs.values()] == [load_metrics(tmp_path)]


@pytest.mark.parametrize(
    ("to", "message"),
    [
        ("wandb", r"ding-marl\[wandb\]"),
        (["memory", {"type": "mlflow"}], r"ding-marl\[mlflow\]"),
        ("wanbd", "Did you mean 'wandb'"),
        ({"type": "wandb", "projekt": "x"}, "projekt"),
    ],
)
def test_a_tracker_that_cannot_work_is_refused_before_training(tmp_path, monkeypatch, to, message):
    for name in ("wandb", "mlflow"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ConfigError, match=message):
        tracked(tmp_path / "run", {"log.to": to})
    assert not (tmp_path / "run").exists()


def test_tensorboard_has_grouped_tags_and_the_hyperparameters(tmp_path):
    tracked(tmp_path, {"log.to": []})
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert {tag.partition("/")[0] for tag in events.Tags()["scalars"]} == {
        "progress",
        "learn",
        "train",
        "eval",
        "time",
    }
    content = events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    values = parse_session_start_info_plugin_data(content).hparams
    assert (values["policy.type"].string_value, values["policy.learn.clip_ratio"].number_value) == (
        "mappo",
        0.2,
    )


READ_BACK = """
import glob, json, mlflow
from wandb.proto.wandb_internal_pb2 import Record

client = mlflow.MlflowClient("sqlite:///store.db")
(run,) = client.search_runs([client.get_experiment_by_name("ding-marl").experiment_id])
points = {name: client.get_metric_history(run.info.run_id, name) for name in run.data.metrics}
found = {"mlflow": sorted([p.step, name, p.value] for name in points for p in points[name]), "wandb": []}
found |= {"status": run.info.status, "params": run.data.params, "tags": run.data.tags}

# An offline record is a LevelDB log: blocks of 32 KiB, holding pieces with a header of 7 bytes.
files = sorted(glob.glob("run/wandb/offline-run-*/*.wandb"))
data, at, whole = open(files[-1], "rb").read(), 7, b""
while at + 7 <= len(data):
    if 32768 - at % 32768 < 7:
        at += -at % 32768
        continue
    size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
    whole, at = whole + data[at + 7 : at + 7 + size], at + 7 + size
    if kind in (1, 4):
        record, whole = Record.FromString(whole), b""
        if record.HasField("history"):
            row = {i.key or ".".join(i.nested_key): json.loads(i.value_json) for i in record.history.item}
            found["wandb"].append({key: value for key, value in row.items() if key[0] != "_"})
json.dump(found | {"ids": sorted({file.rpartition("-")[2] for file in files})}, open("found.json", "w"))
"""


@pytest.mark.slow
def test_wandb_and_mlflow_hold_the_same_rows_as_the_file_after_a_kill(tmp_path):
    packages, run = tmp_path / "packages", tmp_path / "run"
    wanted = ["wandb", "mlflow-skinny", "sqlalchemy", "alembic"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", packages, *wanted], check=True)
    offline = dict(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", MLFLOW_DISABLE_TELEMETRY="true")
    homes = dict.fromkeys(("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"), str(tmp_path))
    place = dict(
        cwd=tmp_path,
        env=os.environ | offline | homes | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, packages)))},
    )
    program = [sys.executable, "-m", "ding_marl"]
    words = [
        "train",
        "--env",
        "tests.tasks:Task",
        "--policy",
        "mappo",
        "--max-env-step",
        "60000",
        "--out",
        "run",
    ]
    words += ["checkpoint.every_seconds=1", "log.to=[wandb, {type: mlflow, uri: 'sqlite:///store.db'}]"]
    with subprocess.Popen([*program, *words], **place) as process:
        while not (run / "metrics.jsonl").exists() or len(load_metrics(run)) < 50:
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    resumed = subprocess.run([*program, "resume", "run"], capture_output=True, text=True, **place)
    assert resumed.returncode == 0 and "failed" not in resumed.stderr, resumed.stderr
    assert "from step" in resumed.stderr
    subprocess.run([sys.executable, "-c", READ_BACK], check=True, **place)

    found, rows = json.loads((tmp_path / "found.json").read_text()), load_metrics(run)
    assert found["wandb"] == rows and len(found["ids"]) == 1
    numbers = [[row["env_step"], *item] for row in rows for item in row.items() if item[0] != "eval/returns"]
    assert found["mlflow"] == sorted(numbers) and found["status"] == "FINISHED"
    assert (found["params"]["policy.type"], found["tags"]["summary.stop_reason"]) == ("mappo", "max_env_step")


def test_a_tracker_added_for_a_resume_gets_the_earlier_rows_of_an_edited_pipeline(tmp_path):
    with Trainer(brief("mappo"), env_fn=tasks.Task, max_env_step=128, out_dir=tmp_path) as trainer:
        trainer.stages.remove("evaluator")
        trainer.run()
    file = tmp_path / "config.yaml"
    file.write_text(file.read_text().replace("to: []", "to: memory"))
    resume(tmp_path, 256, env_fn=tasks.Task)
    assert [each["rows"] for each in Memory.runs.values()] == [load_metrics(tmp_path)]
