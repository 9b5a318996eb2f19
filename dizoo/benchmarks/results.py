"""The committed results, one line for each run, and the part of the docs that is made from them."""

import hashlib
import json
import re
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import numpy as np

from ding_marl.config.files import read_file
from ding_marl.envs.options import EnvOptions
from ding_marl.errors import ConfigError, import_extra, notice
from ding_marl.registry import CONFIG_REGISTRY
from ding_marl.runs.files import write_text
from ding_marl.studies.report.comparison import RETURN, SECONDS, STEPS, Comparison, Entry, Section
from ding_marl.studies.report.estimates import estimate
from ding_marl.studies.report.reading import Run
from dizoo.benchmarks.references import Reference, reference_of, task_id
from dizoo.benchmarks.tasks import SEEDS, TASKS, Task, task_of
from dizoo.benchmarks.trials import RECORD, Record, difference, read_record, trial_config

DATA, PAGE, FIGURES = "results.jsonl", "results.md", "images/results"
_BEGIN, _END = "<!-- Generated from results.jsonl: begin -->", "<!-- Generated from results.jsonl: end -->"
_CURVE_POINTS = 20

ByConfig = dict[str, list[Record]]


def publish(out: Path, docs: Path) -> None:
    """A config that has scored runs in `out` replaces all of its earlier ones."""
    page = (docs / PAGE).read_text(encoding="utf-8") if (docs / PAGE).exists() else ""
    if _BEGIN not in page or _END not in page:
        raise ConfigError(
            f"'{docs / PAGE}' is not the results page. Give --publish a checkout's docs folder."
        )
    import_extra("matplotlib", "report")
    fresh = _collect(out)
    replaced = {record["config"] for record in fresh}
    records = [record for record in read_data(docs) if record["config"] not in replaced] + fresh
    records.sort(key=lambda record: (record["config"], record["seed"]))
    write_text(docs / DATA, "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))
    write_text(docs / PAGE, with_tables(page, records))
    (docs / FIGURES).mkdir(parents=True, exist_ok=True)
    for task, configs in _by_task(records):
        (docs / _figure_path(task)).write_bytes(_figure(task, configs))


def read_data(docs: Path) -> list[Record]:
    lines = (docs / DATA).read_text(encoding="utf-8").splitlines() if (docs / DATA).exists() else []
    return [json.loads(line) for line in lines]


def fingerprint(name: str) -> str:
    """Of the settings that a zoo config states. Having no plan is what they all take for granted."""
    stated = read_file(CONFIG_REGISTRY.get(name))
    settings = json.dumps({k: v for k, v in stated.items() if (k, v) != ("plan", False)}, sort_keys=True)
    return hashlib.sha256(settings.encode()).hexdigest()[:12]


def with_tables(page: str, records: Sequence[Record]) -> str:
    sections = [_section(task, configs) for task, configs in _by_task(records)]
    return page[: page.index(_BEGIN)] + "\n\n".join([_BEGIN, *sections, page[page.index(_END) :]])


def _collect(out: Path) -> list[Record]:
    records = []
    for file in sorted(out.glob(f"*/seed_*/{RECORD}")):
        run, name = file.parent, file.parent.parent.name
        record = read_record(run) or {}
        if "score" not in record or name not in CONFIG_REGISTRY:
            notice(
                f"'{run}' is left out: it {'is of no zoo config' if 'score' in record else 'has no score'}."
            )
            continue
        config = trial_config(name, record["seed"])
        if (found := difference(run, config)) is not None:
            notice(f"'{run}' is left out: it was trained with {found}.")
            continue
        curve = record.pop("curve")
        kept = np.unique(np.linspace(0, len(curve) - 1, min(len(curve), _CURVE_POINTS)).round().astype(int))
        about: Record = {"config": name, "fingerprint": fingerprint(name), "policy": config.policy.type}
        about |= {"env_id": task_id(config.env), "kwargs": config.env.kwargs}
        records.append(about | record | {"curve": [curve[point] for point in kept]})
    return records


def _by_task(records: Sequence[Record]) -> list[tuple[Task, ByConfig]]:
    """Tasks in the order of `TASKS`, each with its best config first."""
    found: dict[str, tuple[Task, ByConfig]] = {task.title: (task, {}) for task in TASKS}
    for record in records:
        task = task_of(record["env_id"], record["kwargs"])
        found.setdefault(task.title, (task, {}))[1].setdefault(record["config"], []).append(record)
    return [
        (task, dict(sorted(configs.items(), key=lambda item: -np.median(_scores(item[1])))))
        for task, configs in found.values()
        if configs
    ]


def _scores(runs: Sequence[Record]) -> np.ndarray:
    return np.array([run["score"] for run in runs])


def _reference(task: Task) -> Reference:
    return reference_of(EnvOptions.parse({"env_id": task.env_id, "kwargs": dict(task.kwargs)}))


def _section(task: Task, configs: ByConfig) -> str:
    reference, every = _reference(task), [run for runs in configs.values() for run in runs]
    largest = np.abs(_scores(every)).max()
    style = ".1%" if reference.info_key else ",.0f" if largest >= 1000 else ".1f" if largest > 2 else ".3f"
    rows = [_row(task, name, runs, lambda score: format(score, style)) for name, runs in configs.items()]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    table = [columns, ["---"] * len(columns), *([row[column] for column in columns] for row in rows)]

    episodes = " or ".join(map(str, sorted({run["episodes"] for run in every})))
    about = f"The score is the {'win rate' if reference.info_key else 'mean return'} over {episodes} episodes"
    about += f" of {reference.package}." if reference.package else "."
    if task.baselines:
        about += " Share is the median's part of the way from a random team ({}) to the scripted one ({})."
        about = about.format(*task.baselines)
    return "\n\n".join(
        [
            f"### {task.title}",
            _with_minus_signs(textwrap.fill(f"{about} {task.source}", 120)),
            _with_minus_signs("\n".join(f"| {' | '.join(cells)} |" for cells in table)),
            *(textwrap.fill(note, 120) for note in _departures(configs)),
            f"![Learning curves: {task.title}]({_figure_path(task)})",
        ]
    )


def _row(task: Task, name: str, runs: list[Record], show: Callable[[float], str]) -> dict[str, str]:
    scores, steps = _scores(runs), max(run["steps"] for run in runs)
    middle, (iqm, low, high) = float(np.median(scores)), estimate([scores])
    row = {"Config": f"`{name}`", "Median": show(middle)}
    if task.baselines:
        random, scripted = task.baselines
        row["Share"] = f"{(middle - random) / (scripted - random):.0%}"
    interval = ""
    if low is not None and high is not None:
        interval = f"{show(float(iqm))} ({show(float(low))} to {show(float(high))})"
    return row | {
        "Each seed": ", ".join(map(show, scores)) if len(runs) > 1 else "",
        "IQM (95%)": interval,
        "Steps": _count(steps),
        "Minutes": f"{median(run['cpu_minutes'] for run in runs):.1f}",
        "Published": task.published.get(runs[0]["policy"], ""),
    }


def _count(steps: float) -> str:
    return f"{steps / 1e6:.3g}M" if steps >= 999_500 else f"{steps / 1e3:.3g}k"


def _with_minus_signs(text: str) -> str:
    return re.sub(r"(?<![\w-])-(?=\d)", "\N{MINUS SIGN}", text)


def _departures(configs: ByConfig) -> list[str]:
    """A sentence for each set of configs that ran with other seeds than usual, or with a limit on time."""
    names: dict[str, list[str]] = {}
    for name, runs in configs.items():
        ways = []
        if (seeds := [run["seed"] for run in runs]) != SEEDS:
            ways.append(f"seeds {_listed(seeds)}" if len(seeds) > 1 else f"seed {seeds[0]} only")
        if limits := [run["cpu_limit"] for run in runs if run["cpu_limit"] is not None]:
            ways.append(f"`--cpu-minutes {max(limits):g}`")
        if ways:
            names.setdefault(", and with ".join(ways), []).append(f"`{name}`")
    return [f"{_listed(alike)} ran with {way}." for way, alike in names.items()]


def _listed(items: Sequence[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def _figure_path(task: Task) -> str:
    return f"{FIGURES}/{re.sub(r'[^a-z0-9]+', '_', task.title.lower())}.svg"


def _figure(task: Task, configs: ByConfig) -> bytes:
    """As `ding-marl report` draws it, with CPU time for the clock."""
    from ding_marl.studies.report.figures import encode, whole_figure

    metric, entries = "Win rate" if _reference(task).info_key else RETURN, []
    for name, records in configs.items():
        curves = [[dict(zip((STEPS, SECONDS, metric), point)) for point in each["curve"]] for each in records]
        runs = [Run(Path(name), {}, {"stop_reason": "finished"}, rows) for rows in curves]
        entries.append(Entry(name, False, {}, runs, _scores(records), estimate([_scores(records)])))
    if task.baselines:
        scripted = np.array(task.baselines[1:])
        entries.append(Entry("the scripted team", True, {}, [], scripted, estimate([scripted])))
    comparison = Comparison(metric, False, [Section(task.title, entries)], None, [], [])
    return encode(whole_figure(comparison, None), "svg")
