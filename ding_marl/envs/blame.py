"""Telling a fault of the environment from one of the library."""

import sys
import traceback
from collections.abc import Callable
from typing import Any

from ding_marl.config.imports import describe_failure
from ding_marl.errors import EnvError, RunError

_OUR_SIDE = {"ding_marl", "numpy", "torch", *sys.stdlib_module_names} - {"__main__"}


class Unusable(Exception):
    """The environment gave a value that does not fit its API or its spaces."""


class Stuck(Exception):
    """Raised into a call of the environment that has passed its time limit."""


def call(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call the environment. A wrong signature or compiled code leaves no frame to blame but this one."""
    return function(*arguments, **keywords)


def is_ours(error: BaseException) -> bool:
    """Whether `error` was raised with none of the environment's code running, nor any part of it missing."""
    lacking = getattr(error, "obj", None) if isinstance(error, AttributeError) else None
    if isinstance(error, Unusable | Stuck) or (
        hasattr(lacking, "step") and not _on_our_side(type(lacking).__module__)
    ):
        return False
    return all(
        frame.f_code is not call.__code__ and _on_our_side(frame.f_globals.get("__name__", ""))
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _on_our_side(module: str) -> bool:
    return module.partition(".")[0] in _OUR_SIDE


def our_failure(place: str, error: Exception) -> RunError:
    frames = "".join(traceback.format_tb(error.__traceback__, limit=-3))
    return RunError(
        f"{place}: ding-marl's own code failed with {type(error).__name__}: {error}\n{frames}"
        "Please report this, with what the environment's reset() and step() return."
    )


def blame(place: str, error: Exception, who: str = "the environment", advice: str = "") -> RunError:
    """The error to raise for one that was caught around the environment."""
    if isinstance(error, Unusable):
        return EnvError(f"{place}: {error}.")
    if isinstance(error, Stuck):
        return EnvError(
            f"{place}: {who} is stuck{describe_failure(error).removeprefix('Stuck')}. If it is only slow, "
            "raise env_manager.step_timeout."
        )
    if is_ours(error):
        return our_failure(place, error)
    return EnvError(f"{place}: {who} raised {describe_failure(error)}{advice}")
