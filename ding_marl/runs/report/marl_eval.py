"""The JSON that the marl-eval package reads: environment, task, algorithm, run, evaluation."""

import json
from typing import Any

from ding_marl.errors import ConfigError
from ding_marl.runs.report.comparison import RETURN, STEPS, Comparison
from ding_marl.runs.report.reading import Run

_EPISODES = "eval/returns"


def to_marl_eval(comparison: Comparison) -> str:
    trained = [
        (section.task, entry)
        for section in comparison.sections
        for entry in section.entries
        if not entry.reference
    ]
    evaluations = {run: _evaluations(run) for _, entry in trained for run in entry.runs}
    if not evaluations:
        raise ConfigError("marl-eval JSON holds training runs, and these are all references. Add a run.")
    count = min(map(len, evaluations.values()))  # marl-eval needs the same number from every run
    tasks: dict[str, dict[str, Any]] = {}
    for task, entry in trained:
        algorithms = tasks.setdefault(task.lower(), {})  # it looks tasks up in lower case
        algorithms[entry.label] = {
            f"run_{number}": _run(evaluations[run], count) for number, run in enumerate(entry.runs, 1)
        }
    return json.dumps({"ding-marl": tasks}) + "\n"


def _evaluations(run: Run) -> list[dict[str, Any]]:
    rows = [row for row in run.rows if {STEPS, RETURN, _EPISODES} <= row.keys()]
    if not rows:
        raise ConfigError(
            f"'{run.path}' has no evaluation to write as marl-eval JSON. Resume it, or leave it out."
        )
    return rows


def _run(rows: list[dict[str, Any]], count: int) -> dict[str, Any]:
    evenly = [rows[number * len(rows) // count - 1] for number in range(1, count + 1)]
    best = max(reversed(rows), key=lambda row: row[RETURN])  # ties go to the later
    steps = {
        f"step_{number}": {"step_count": row[STEPS], "return": row[_EPISODES]}
        for number, row in enumerate(evenly, 1)
    }
    return steps | {"absolute_metrics": {"return": best[_EPISODES]}}
