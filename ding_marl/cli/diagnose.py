"""`ding-marl diagnose`."""

from ding_marl.cli.shared import Run, results_only
from ding_marl.errors import ConfigError


def command(run: Run) -> None:
    """Say whether a run has learned and, if not, what its metrics show and what to try."""
    with results_only() as results:
        from ding_marl.runs.diagnosis import find_symptoms
        from ding_marl.runs.folder import RunFolder
        from ding_marl.studies.report.reading import read_run

        found = read_run(RunFolder.existing(run).path)
        if found.reference or not found.rows:
            raise ConfigError(f"'{run}' holds no metrics of training. Give a run that has begun to log them.")
        random = found.summary.get("random")
        lines = list(map(str, find_symptoms(found.rows, found.config, random, found.finished)))
        lines = lines or [f"Nothing is amiss in the metrics{'' if found.finished else ' so far'}."]
        if random is None:
            lines.append("This run did not score a random team. `ding-marl eval RUN --actor random` does.")
        if found.crashed:
            lines.insert(0, str(found.summary["error"]))
        print("\n".join(lines), file=results)
