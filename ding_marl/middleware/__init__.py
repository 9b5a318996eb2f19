"""The stages of training, and the list that holds them."""

from ding_marl.middleware.checkpointer import Checkpointer
from ding_marl.middleware.collector import Collector
from ding_marl.middleware.constraints import Constraints
from ding_marl.middleware.context import Context
from ding_marl.middleware.curiosity import Curiosity
from ding_marl.middleware.curriculum import Curriculum
from ding_marl.middleware.evaluator import Evaluator
from ding_marl.middleware.imagination import Imagination
from ding_marl.middleware.learner import Learner
from ding_marl.middleware.logger import Logger
from ding_marl.middleware.pool import Pool
from ding_marl.middleware.stages import Stages
from ding_marl.middleware.teacher import Teacher
from ding_marl.middleware.tracking import Tracking

__all__ = [
    "Checkpointer",
    "Collector",
    "Constraints",
    "Context",
    "Curiosity",
    "Curriculum",
    "Evaluator",
    "Imagination",
    "Learner",
    "Logger",
    "Pool",
    "Stages",
    "Teacher",
    "Tracking",
]
