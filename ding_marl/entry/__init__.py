"""The functions that programs call, each from the package that does its work."""

from ding_marl.deploy.cross_play import cross_play
from ding_marl.deploy.evaluation import evaluate
from ding_marl.deploy.export import export
from ding_marl.runs.metrics import load_metrics
from ding_marl.studies.report import report
from ding_marl.studies.sweep.api import sweep
from ding_marl.training.loading import load_actor
from ding_marl.training.serial import resume, serial_pipeline
from ding_marl.training.trainer import Trainer

serial_pipeline_onpolicy = serial_pipeline  # DI-engine's name; one function serves both kinds here

__all__ = [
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
