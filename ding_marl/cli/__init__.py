"""The `ding-marl` command. Each command imports what it needs, so that `--help` is quick."""

import codecs
import io
import os
import sys
import traceback
from typing import Annotated

import typer

from ding_marl.cli import (
    check_env,
    cross_play,
    diagnose,
    evaluate,
    export,
    list_names,
    record,
    report,
    resume,
    show_config,
    sweep,
    train,
)
from ding_marl.cli.shared import exit_with
from ding_marl.errors import ConfigError, EnvError, RunError
from ding_marl.machine import limit_accelerate

app = typer.Typer(
    help="Cooperative multi-agent reinforcement learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.command("train")(train.command)
app.command("resume")(resume.command)
app.command("eval")(evaluate.command)
app.command("record")(record.command)
app.command("cross-play")(cross_play.command)
app.command("diagnose")(diagnose.command)
app.command("export")(export.command)
app.command("sweep")(sweep.command)
app.command("report")(report.command)
app.command("check-env")(check_env.command)
app.command("list")(list_names.command)
app.command("config")(show_config.command)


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


def _print_any_character() -> None:
    """Standard error escapes what its encoding lacks, but standard output would raise."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        if codecs.lookup(sys.stdout.encoding).name in ("ascii", "utf-8"):  # ASCII means that no locale is set
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
        else:
            sys.stdout.reconfigure(errors="backslashreplace")


def main() -> None:
    os.environ.update(limit_accelerate())
    _print_any_character()
    try:
        app(prog_name="ding-marl")
    except ConfigError as error:
        exit_with(f"error: {error}", 2)
    except UnicodeEncodeError as error:
        if not error.encoding == sys.getfilesystemencoding() == "ascii":
            raise
        exit_with(
            f"error: This locale allows only ASCII, even in {error.object[:200]!r}. Set PYTHONUTF8=1.", 2
        )
    except RunError as error:
        if (
            isinstance(error, EnvError)
            and error.__cause__
            and not type(error.__cause__).__module__.startswith("ding_marl")
        ):
            traceback.print_exception(error.__cause__)
        exit_with(f"error: {error}", 1)
