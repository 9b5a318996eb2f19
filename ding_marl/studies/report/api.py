"""`report()`, and what it returns."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ding_marl.errors import ConfigError, import_extra, notice
from ding_marl.runs.files import replacing, require_output
from ding_marl.runs.folder import PathLike
from ding_marl.studies.report.comparison import RETURN, Comparison, compare
from ding_marl.studies.report.grouping import group_runs, relabel
from ding_marl.studies.report.marl_eval import to_marl_eval
from ding_marl.studies.report.reading import find_runs
from ding_marl.studies.report.settings import printable
from ding_marl.studies.report.tables import table_rows, to_csv, to_latex, to_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAWN = (".html", ".pdf", ".png", ".svg")
_WRITTEN = {".csv": to_csv, ".json": to_marl_eval, ".tex": to_latex}


class Report:
    """A comparison of runs. Printed, it is the ranked table."""

    def __init__(self, comparison: Comparison, title: str | None) -> None:
        self._comparison, self._title = comparison, None if title is None else printable(str(title))

    @property
    def table(self) -> list[dict[str, Any]]:
        """A row for each config of each task, best first: `pandas.DataFrame(report.table)`."""
        return table_rows(self._comparison)

    @property
    def improvements(self) -> list[dict[str, Any]]:
        """For each task, the probability that a run of its leading config beats one of each other."""
        return [
            {"task": section.task, "label": leader.label, "over": other.label}
            | {
                key: None if value is None else float(value)
                for key, value in zip(("probability", "low", "high"), found)
            }
            for section in self._comparison.tables
            for leader, other, found in section.improvements(self._comparison.sign)
        ]

    def figure(self) -> "Figure":
        """The learning curves, as a new matplotlib figure."""
        import_extra("matplotlib", "report")
        from ding_marl.studies.report.figures import whole_figure

        return whole_figure(self._comparison, self._title)

    def save(self, file: PathLike) -> None:
        """The ending chooses the format: .html, .pdf, .png, .svg, .csv, .tex, or .json for marl-eval."""
        path = _output(file)
        data = self._encode(path.suffix.lower())
        with replacing(path) as draft:
            draft.write_bytes(data)

    def __repr__(self) -> str:
        return to_text(self._comparison)

    def _encode(self, suffix: str) -> bytes:
        if suffix in _WRITTEN:
            return _WRITTEN[suffix](self._comparison).encode()
        from ding_marl.studies.report import figures, page

        if suffix == ".html":
            return page.to_html(self._comparison, self._title).encode()
        return figures.encode(self.figure(), suffix[1:])


def report(
    runs: PathLike | Iterable[PathLike],
    out: PathLike | Iterable[PathLike] = (),
    *,
    metric: str = RETURN,
    lower_is_better: bool = False,
    labels: Mapping[str, str] | None = None,
    title: str | None = None,
) -> Report:
    """Compare runs, grouped by config over their seeds, and save the result as each file of `out`.

    `runs` are run folders, or folders with runs under them, such as a sweep's. `metric` is a key of
    metrics.jsonl. `labels` maps the labels that the report would use to yours.
    """
    if labels is not None and not isinstance(labels, Mapping):
        raise ConfigError("`labels` maps each old label to a new one, such as {'qmix': 'QMIX'}.")
    files = [_output(file) for file in _several(out)]
    notes: list[str] = []
    tasks = group_runs(find_runs(_several(runs)), notes)
    relabel(tasks, labels or {})
    result = Report(compare(tasks, metric, lower_is_better, notes), title)
    for note in notes:
        notice(printable(note))
    for file in files:
        result.save(file)
    return result


def labels_from_words(runs: Iterable[PathLike], words: Iterable[str]) -> dict[str, str]:
    """Read OLD=NEW. Either side may hold a `=` too, so OLD is the longest label that fits."""
    known = [group.label for task in group_runs(find_runs(runs), []) for group in task.groups]
    labels = {}
    for word in words:
        if "=" not in word:
            raise ConfigError(f"Expected --label OLD=NEW, such as qmix=QMIX, got '{word}'.")
        fitting = [label for label in known if word.startswith(f"{label}=")]
        old = max(fitting, key=len, default=word.rpartition("=")[0])
        labels[old] = word[len(old) + 1 :]
    return labels


def _several(paths: Any) -> list[Any]:
    return list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]


def _output(file: PathLike) -> Path:
    if not isinstance(file, str | os.PathLike):
        raise ConfigError(f"A report is saved to a path, such as 'report.html'; got {file!r}.")
    path = Path(file).expanduser()
    require_output(path, *_DRAWN, *_WRITTEN)
    if path.suffix.lower() in _DRAWN:
        import_extra("matplotlib", "report")
    return path
