"""The functions that programs call, and the command line."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ding_marl.entry.evaluation import evaluate
    from ding_marl.entry.export_command import export
    from ding_marl.entry.loading import load_actor
    from ding_marl.entry.sweeping.api import sweep
    from ding_marl.entry.training import resume, serial_pipeline
    from ding_marl.runs.metrics import load_metrics
    from ding_marl.runs.report import report

    serial_pipeline_onpolicy = serial_pipeline

__all__ = [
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

_MODULES = {
    "evaluate": "entry.evaluation",
    "export": "entry.export_command",
    "load_actor": "entry.loading",
    "load_metrics": "runs.metrics",
    "report": "runs.report",
    "resume": "entry.training",
    "serial_pipeline": "entry.training",
    "sweep": "entry.sweeping.api",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` starts without PyTorch.
    if name == "serial_pipeline_onpolicy":  # DI-engine's name; one function serves both kinds here
        name = "serial_pipeline"
    if name in _MODULES:
        return getattr(import_module(f"ding_marl.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
