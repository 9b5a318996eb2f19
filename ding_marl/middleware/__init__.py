"""The stages of training, and the list that holds them."""

from ding_marl.middleware.checkpointer import Checkpointer
from ding_marl.middleware.collector import Collector
from ding_marl.middleware.context import Context
from ding_marl.middleware.curiosity import Curiosity
from ding_marl.middleware.evaluator import Evaluator
from ding_marl.middleware.learner import Learner
from ding_marl.middleware.logger import Logger
from ding_marl.middleware.stages import Stages

__all__ = ["Checkpointer", "Collector", "Context", "Curiosity", "Evaluator", "Learner", "Logger", "Stages"]
