"""Curiosity: rewards for what a learned model finds surprising."""

from ding_marl.reward_model.base import CuriosityOptions, Surprise
from ding_marl.reward_model.icm import ICM
from ding_marl.reward_model.rnd import RND

__all__ = ["ICM", "RND", "CuriosityOptions", "Surprise"]
