"""The functions that programs call, each from the package that does its work."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ding_marl.deploy.evaluation import evaluate
    from ding_marl.deploy.export import export
    from ding_marl.runs.metrics import load_metrics
    from ding_marl.studies.report import report
    from ding_marl.studies.sweep.api import sweep
    from ding_marl.training.loading import load_actor
    from ding_marl.training.trainer import Trainer, resume, serial_pipeline

    serial_pipeline_onpolicy = serial_pipeline

__all__ = [
    "Trainer",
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
    "Trainer": "training.trainer",
    "evaluate": "deploy.evaluation",
    "export": "deploy.export",
    "load_actor": "training.loading",
    "load_metrics": "runs.metrics",
    "report": "studies.report",
    "resume": "training.trainer",
    "serial_pipeline": "training.trainer",
    "sweep": "studies.sweep.api",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` starts without PyTorch.
    if name == "serial_pipeline_onpolicy":  # DI-engine's name; one function serves both kinds here
        name = "serial_pipeline"
    if name in _MODULES:
        return getattr(import_module(f"ding_marl.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
