"""Run folders as a release wrote them. Never write them again; add a folder for each new format."""

import json
import shutil
from pathlib import Path

import pytest

from ding_marl import evaluate, load_actor, load_metrics, resume

FORMAT_1 = Path(__file__).parent / "format_1"


def check_opens_whole(name, tmp_path, stages=()):
    run = Path(shutil.copytree(FORMAT_1 / name, tmp_path / name))
    summary, rows = json.loads((run / "summary.json").read_text()), load_metrics(run)
    kwargs = {"N": 2, "max_cycles": 6, "continuous_actions": name in ("maddpg", "matd3")}
    scored = evaluate(
        load_actor(run, "latest"),
        "mpe/simple_spread",
        2,
        summary["eval_seed"],
        env_options={"kwargs": kwargs},
    )
    assert scored.returns == pytest.approx(rows[-1]["eval/returns"], rel=1e-5)
    resume(run, summary["env_step"] + 16, stages=stages)
    assert load_metrics(run)[:-1] == rows
    expected = json.loads((run / "next_row.json").read_text())  # needs the replay, optimisers and streams
    assert {key: load_metrics(run)[-1][key] for key in expected} == pytest.approx(
        expected, rel=1e-3, abs=1e-6
    )
