"""The `ding-marl` command. Each command imports what it needs, so that `--help` is quick."""

import contextlib
import json
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from ding_marl.errors import ConfigError, EnvError, Interrupted, RunError

app = typer.Typer(
    help="Cooperative multi-agent reinforcement learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Env = Annotated[
    str | None,
    typer.Option("--env", metavar="ENV", help="package.module:factory, file.py:factory, or a Gymnasium id."),
]
PolicyName = Annotated[
    str | None, typer.Option("--policy", metavar="NAME", help="An algorithm; see `ding-marl list`.")
]
ConfigWords = Annotated[
    list[str] | None,
    typer.Argument(metavar="[CONFIG] [KEY=VALUE]...", help="A zoo name or a file, then overrides."),
]
MaxEnvStep = Annotated[str | None, typer.Option(metavar="N", help="The budget, in environment steps.")]
Which = Annotated[str, typer.Option(metavar="best|latest", help="Which team of the run.")]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"ding-marl {version('ding-marl')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    pass


@app.command()
def train(
    words: ConfigWords = None,
    env: Env = None,
    policy: PolicyName = None,
    seed: Annotated[int | None, typer.Option(help="Default: the config's, or 0.")] = None,
    max_env_step: MaxEnvStep = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder. Default: a new one under runs/.")
    ] = None,
) -> None:
    """Train a team from a config, or from just --env and --policy."""
    with _results() as results:
        config = _config(words, env, policy)
        from ding_marl.entry.training import serial_pipeline

        trained = serial_pipeline(config.as_dict(), seed, max_env_step=_value(max_env_step), out_dir=out)
        print(_outcome(trained.run_dir), file=results)


@app.command()
def resume(run: Run, max_env_step: MaxEnvStep = None) -> None:
    """Continue a run from its latest checkpoint, to its own budget or a larger one."""
    with _results() as results:
        from ding_marl.entry import training

        print(_outcome(training.resume(run, _value(max_env_step)).run_dir), file=results)


@app.command("eval")
def evaluate(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN] [env.KEY=VALUE]...", help="A run folder, then overrides."),
    ] = None,
    actor: Annotated[
        str | None, typer.Option(metavar="random|FILE.py:CLASS", help="Score this in place of a run.")
    ] = None,
    env: Env = None,
    which: Which = "best",
    episodes: int = 100,
    seed: Annotated[int, typer.Option(help="Chooses the episodes.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Record the first episode, as .gif or .mp4.")
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write each step's actions, rewards and info.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the score, as a reference line for `report`.")
    ] = None,
) -> None:
    """Score a run's team, or a random or rule-based one."""
    with _results() as results:
        run, overrides = _split(words)
        from ding_marl.entry.eval_command import run_eval

        print(
            run_eval(run, actor, env, overrides, which, episodes, seed, video, trace, out, as_json),
            file=results,
        )


@app.command()
def export(
    run: Run, file: Annotated[Path, typer.Argument(metavar="FILE.onnx")], which: Which = "best"
) -> None:
    """Write a run's team as ONNX, with a standalone Python class beside it."""
    with _results() as results:
        from ding_marl.entry.export_command import run_export

        print(run_export(run, file, which), file=results)


@app.command()
def sweep(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the runs and the report.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CONFIG]... [KEY=V1,V2]...", help="Zoo names or files, then the grid."),
    ] = None,
    env: Env = None,
    policy: Annotated[
        str | None, typer.Option(metavar="NAME,NAME", help="The algorithms to compare.")
    ] = None,
    seeds: Annotated[
        str | None, typer.Option(metavar="0,1,2", help="Or a range, 0-4. Default: each config's own.")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="How many runs train at once. Default: 1, or with --ray all that fit."
        ),
    ] = None,
    max_env_step: MaxEnvStep = None,
    ray: Annotated[
        bool, typer.Option("--ray", help="Train on Ray Tune: at RAY_ADDRESS, or on a private instance.")
    ] = False,
    trials: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="With --ray: let Optuna try N points of KEY=LOW..HIGH and KEY=log:LOW..HIGH."
        ),
    ] = None,
) -> None:
    """Train configs, times a grid, times seeds, and rank them. Run it again to do what is unfinished."""
    with _results() as results:
        from ding_marl.entry.sweeping.words import parse_seeds, parse_sweep

        configs, grid = parse_sweep(words or [], env, policy)
        chosen = None if seeds is None else parse_seeds(seeds)
        from ding_marl.entry.sweeping import api

        budget = _value(max_env_step)
        done = api.sweep(
            configs, grid, chosen, out_dir=out, jobs=jobs, max_env_step=budget, ray=ray, trials=trials
        )
        print(done, file=results, flush=True)
        if done.failed:
            raise RunError(
                f"{len(done.failed)} of {len(done.runs)} runs failed. Each one's train.log says why; "
                "the same command tries them again."
            )


@app.command()
def report(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Run folders, or folders with runs under them.")
    ],
    out: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help=".html, .pdf, .png, .svg, .csv, or .json for marl-eval. Repeatable."
        ),
    ] = None,
    metric: Annotated[str, typer.Option(metavar="KEY", help="A key of metrics.jsonl.")] = "eval/mean_return",
    lower_is_better: Annotated[
        bool, typer.Option("--lower-is-better", help="Rank the lowest first.")
    ] = False,
    label: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename a curve. Repeatable.")
    ] = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="Of the page or figure.")] = None,
) -> None:
    """Compare runs over their seeds: print a ranked table, and write a page, figures or data."""
    with _results() as results:
        from ding_marl.runs.report import api

        labels = api.labels_from_words(runs, label) if label else None
        made = api.report(
            runs, out or [], metric=metric, lower_is_better=lower_is_better, labels=labels, title=title
        )
        print(made, *(f"Wrote {file}" for file in out or []), sep="\n", file=results)


@app.command("check-env")
def check_env(
    env: Annotated[
        str, typer.Argument(metavar="ENV", help="package.module:factory, file.py:factory, or a Gymnasium id.")
    ],
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[env.KEY=VALUE]...")] = None,
) -> None:
    """Play random episodes; print the inferred spec, the step rate, the policies that fit, and any faults."""
    with _results() as results:
        from ding_marl.config.files import parse_overrides
        from ding_marl.entry.check_command import run_check

        run_check(env, parse_overrides(overrides or []), results)


@app.command("list")
def list_names() -> None:
    """List the zoo's configs and every registry."""
    from ding_marl.registry import REGISTRIES

    for registry in REGISTRIES:
        print(f"{registry.kind}: {', '.join(registry.names())}")


@app.command("config")
def show_config(words: ConfigWords = None, env: Env = None, policy: PolicyName = None) -> None:
    """Print a config as YAML, with every default filled in."""
    with _results() as results:
        from ding_marl.config.files import to_yaml

        print(to_yaml(_config(words, env, policy).recordable()[0]), end="", file=results)


def main() -> None:
    try:
        app(prog_name="ding-marl")
    except ConfigError as error:
        _exit(f"error: {error}", 2)
    except RunError as error:
        if (
            isinstance(error, EnvError)
            and error.__cause__
            and not type(error.__cause__).__module__.startswith("ding_marl")
        ):
            traceback.print_exception(error.__cause__)
        _exit(f"error: {error}", 1)


def _exit(message: str, status: int) -> None:
    print(message, file=sys.stderr)
    sys.exit(status)


@contextlib.contextmanager
def _results() -> Iterator[TextIO]:
    """Standard output, kept for results: whatever else is printed meanwhile goes to standard error."""
    results = sys.stdout
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield results
    except Interrupted as error:
        _exit(str(error), 128 + error.signal_number)
    except KeyboardInterrupt:
        _exit("Stopped.", 130)


def _split(words: list[str] | None) -> tuple[str | None, dict[str, Any]]:
    """The leading name or path, if there is one, and the overrides."""
    from ding_marl.config.files import parse_overrides

    words = words or []
    named = bool(words) and ("=" not in words[0] or Path(words[0][:255]).exists())
    return words[0] if named else None, parse_overrides(words[named:])


def _config(words: list[str] | None, env: str | None, policy: str | None) -> Any:
    source, overrides = _split(words)
    if source is None and not overrides and (env is None or policy is None):
        raise ConfigError(
            "Give a config, or both --env and --policy. `ding-marl list` shows the zoo and the policies."
        )
    from ding_marl.entry.config import load_config

    chosen = ({"env": {"type": None, "env_id": env}} if env else {}) | (
        {"policy": {"type": policy}} if policy else {}
    )
    return load_config({} if source is None else source, chosen, overrides)


def _value(text: str | None) -> Any:
    from ding_marl.config.files import parse_value

    return None if text is None else parse_value(text)


def _outcome(run_dir: Path) -> str:
    summary = json.loads((run_dir / "summary.json").read_text(encoding="utf-8"))
    return (
        f"Trained for {summary['env_step']:,} steps in {summary['wall_seconds']:.0f} s. Evaluation return: "
        f"final {summary['final_eval_return']:.4g}, best {summary['best_eval_return']:.4g}.\n{run_dir}"
    )
