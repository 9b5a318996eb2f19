"""The JSON that the marl-eval package reads: environment, task, algorithm, run, evaluation."""

import itertools
import json
from collections.abc import Iterable
from typing import Any

from ding_marl.errors import ConfigError, notice
from ding_marl.studies.report.comparison import RETURN, STEPS, Comparison, Entry
from ding_marl.studies.report.reading import Run

_EPISODES = "eval/returns"


def to_marl_eval(comparison: Comparison) -> str:
    trained = {
        section.task: entries
        for section in comparison.sections
        if (entries := [entry for entry in section.entries if not entry.reference])
    }
    everything = [entry for entries in trained.values() for entry in entries]
    evaluations = {run: _evaluations(run) for entry in everything for run in entry.runs}
    if not evaluations:
        raise ConfigError("marl-eval JSON holds training runs, and these are all references. Add a run.")
    count = min(map(len, evaluations.values()))  # marl-eval needs the same number from every run
    _note_gaps(trained)
    task_names, names = _names(trained), _names(entry.label for entry in everything)
    tasks = {
        task_names[task].lower(): {  # it looks tasks up in lower case
            names[entry.label]: {
                f"run_{number}": _run(evaluations[run], count) for number, run in enumerate(entry.runs, 1)
            }
            for entry in entries
        }
        for task, entries in trained.items()
    }
    return json.dumps({"ding-marl": tasks}) + "\n"


def _names(labels: Iterable[str]) -> dict[str, str]:
    """marl-eval refuses commas, and of names that are equal in lower case it keeps one in silence."""
    names: dict[str, str] = {}
    for label in sorted(set(labels)):
        stem, taken = label.replace(",", ";"), {name.lower() for name in names.values()}
        choices = itertools.chain([stem], (f"{stem} ({number})" for number in itertools.count(2)))
        names[label] = next(name for name in choices if name.lower() not in taken)
    return names


def _note_gaps(trained: dict[str, list[Entry]]) -> None:
    """marl-eval looks everywhere for the first task's algorithms and the first algorithm's runs, only."""
    counts = {len(entry.runs) for entries in trained.values() for entry in entries}
    if len(counts) > 1:
        notice(
            f"marl-eval needs the same number of runs of each config, and these have {min(counts)} to "
            f"{max(counts)}. It will fail or skip some: add runs, or leave some out."
        )
    labels = [{entry.label for entry in entries} for entries in trained.values()]
    if lacking := set.union(*labels) - set.intersection(*labels):
        notice(
            f"marl-eval needs the same labels in each task, and some lack {'; '.join(sorted(lacking))}. "
            "It will fail or skip those: give equal configs one --label, or write a file for each task."
        )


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
