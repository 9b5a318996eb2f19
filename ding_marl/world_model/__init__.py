"""Learned simulators: models of a task that are fitted to real steps, and played in."""

from ding_marl.world_model.base import Move, Prediction, RealSteps, WorldModel, WorldModelOptions
from ding_marl.world_model.ensemble import Ensemble
from ding_marl.world_model.layout import Layout

__all__ = ["Ensemble", "Layout", "Move", "Prediction", "RealSteps", "WorldModel", "WorldModelOptions"]
