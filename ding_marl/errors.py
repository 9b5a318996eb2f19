"""The library's exceptions, and its notices to the user."""

import contextlib
import difflib
import importlib
import os
import sys
import traceback
from collections.abc import Iterable
from types import ModuleType


class DingMarlError(Exception):
    """Base of every error that the library raises on purpose."""


class ConfigError(DingMarlError, ValueError):
    """A mistake in the call, config, environment or run folder, found before training. Exit status 2."""


class RunError(DingMarlError, RuntimeError):
    """A failure during a run. Exit status 1."""


class EnvError(RunError):
    """An environment raised, stalled or produced something unusable."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after its state was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def say(text: str) -> None:
    """Write a line to standard error. It never raises, since a run must outlive whoever was reading."""
    if sys.stderr is None:  # `print` would turn to standard output, where the results go
        return
    with contextlib.suppress(OSError, ValueError):
        try:
            print(text, file=sys.stderr, flush=True)
        except BrokenPipeError:
            # The line stays in the buffer, and failing to flush it at exit would change the exit status.
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), sys.stderr.fileno())


def notice(message: str) -> None:
    """Tell the user about something that was decided for them, or that looks wrong."""
    say(f"note: {message}")


def describe_with_traceback(error: Exception) -> str:
    """For another process to show. Of an error of ours, only the cause has a traceback worth reading."""
    if not isinstance(error, DingMarlError):
        return "".join(traceback.format_exception(error))
    return "".join(traceback.format_exception(error.__cause__) if error.__cause__ else ()) + str(error)


def table(lines: list[tuple[str, str]]) -> str:
    width = max(len(label) for label, _ in lines)
    return "\n".join(f"{label:<{width}}  {text}" for label, text in lines)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the known word nearest to `word`, or nothing if none is near."""
    near = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean '{near[0]}'?" if near else ""


def require_same_keys(wanted: Iterable[str], saved: Iterable[str]) -> None:
    """Refuse a checkpoint that lacks a part of the run's state, or holds one that nothing would take."""
    missing, unknown = sorted({*wanted} - {*saved}), sorted({*saved} - {*wanted})
    if missing or unknown:
        raise checkpoint_misfit(f"it lacks {missing}" if missing else f"nothing here takes its {unknown}")


def checkpoint_misfit(cause: str) -> ConfigError:
    return ConfigError(
        f"The checkpoint does not fit this run: {cause}. Resume with the code and config that wrote it, or "
        "start a new run from its weights with init_from."
    )


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"This needs the package '{module.partition('.')[0]}' ({error}). {how_to_install(extra)}"
        ) from error


def how_to_install(extra: str) -> str:
    """With double quotes, since cmd.exe would pass single ones on to pip."""
    return f'Install the extra ding-marl[{extra}]: in a checkout, pip install ".[{extra}]".'
