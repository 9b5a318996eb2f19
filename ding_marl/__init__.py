"""Cooperative multi-agent reinforcement learning in PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ding_marl.errors import ConfigError, DingMarlError, EnvError, Interrupted, RunError

if TYPE_CHECKING:
    from ding_marl.entry import (
        Trainer,
        cross_play,
        evaluate,
        export,
        load_actor,
        load_metrics,
        report,
        resume,
        serial_pipeline,
        serial_pipeline_onpolicy,
        sweep,
    )

__all__ = [
    "ConfigError",
    "DingMarlError",
    "EnvError",
    "Interrupted",
    "RunError",
    "Trainer",
    "cross_play",
    "evaluate",
    "export",
    "load_actor",
    "load_metrics",
    "report",
    "resume",
    "serial_pipeline",
    "serial_pipeline_onpolicy",
    "sweep",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` and environment workers start without PyTorch.
    if name in __all__:
        return getattr(import_module("ding_marl.entry"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
