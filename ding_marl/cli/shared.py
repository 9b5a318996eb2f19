"""The arguments and the handling of output that several commands have."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from ding_marl.errors import ConfigError, Forgiving, Interrupted, say

Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Env = Annotated[
    str | None,
    typer.Option("--env", metavar="ENV", help="package.module:factory, file.py:factory, or a Gymnasium id."),
]
PolicyName = Annotated[
    str | None,
    typer.Option("--policy", metavar="NAME", help="An algorithm; see `ding-marl list`. Default: auto."),
]
ConfigWords = Annotated[
    list[str] | None,
    typer.Argument(metavar="[CONFIG] [KEY=VALUE]...", help="A zoo name or a file, then overrides."),
]
MaxEnvStep = Annotated[str | None, typer.Option(metavar="N", help="The budget, in environment steps.")]
Which = Annotated[str, typer.Option(metavar="best|latest|STEP", help="Which team of the run.")]


def exit_with(message: str, status: int) -> None:
    say(message)
    sys.exit(status)


@contextlib.contextmanager
def results_only() -> Iterator[TextIO]:
    """Standard output, kept for results: whatever else is printed meanwhile goes to standard error."""
    results, rest = sys.stdout, Forgiving(sys.stderr)
    try:
        with contextlib.redirect_stdout(rest), contextlib.redirect_stderr(rest):
            yield results
    except Interrupted as error:
        exit_with(str(error), 128 + error.signal_number)
    except KeyboardInterrupt:
        exit_with("Stopped.", 130)


def split_words(words: list[str] | None) -> tuple[str | None, dict[str, Any]]:
    """The leading name or path, if there is one, and the overrides."""
    from ding_marl.config.files import parse_overrides

    words = words or []
    named = bool(words) and ("=" not in words[0] or Path(words[0][:255]).exists())
    return words[0] if named else None, parse_overrides(words[named:])


def config_from(words: list[str] | None, env: str | None, policy: str | None, **budgets: Any) -> Any:
    source, overrides = split_words(words)
    if source is None and not overrides and env is None:
        raise ConfigError("Give a config, or --env. `ding-marl list` shows the zoo and the policies.")
    from ding_marl.training.config import load_config

    chosen = ({"env": {"type": None, "env_id": env}} if env else {}) | (
        {"policy": {"type": policy}} if policy else {}
    )
    given = {key: value for key, value in budgets.items() if value is not None}
    return load_config({} if source is None else source, chosen, overrides, given)


def typed_value(text: str | None) -> Any:
    from ding_marl.config.files import parse_value

    return None if text is None else parse_value(text)


def outcome(run_dir: Path) -> str:
    summary = json.loads((run_dir / "summary.json").read_text(encoding="utf-8"))
    words = f"Trained for {summary['env_step']:,} steps in {summary['wall_seconds']:.0f} s."
    if None not in (final := summary["final_eval_return"], best := summary["best_eval_return"]):
        words += f" Evaluation return: final {final:.4g}, best {best:.4g}."
    if summary.get("best_value") is not None:
        words += f" The best team's {summary['best_by']} is {summary['best_value']:.4g}."
    if "best_costs" in summary:
        costs = ", ".join(f"{name} {cost:.4g}" for name, cost in summary["best_costs"].items())
        words += f" The best team {'keeps' if summary['keeps_limits'] else 'breaks'} the limits: {costs}."
    return f"{words}\n{run_dir}"
