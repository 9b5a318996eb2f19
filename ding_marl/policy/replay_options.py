"""The options of every policy that learns from a replay."""

from typing import Annotated

from pydantic import SerializeAsAny

from ding_marl.config import Component, Options, option
from ding_marl.config.options import chosen_from
from ding_marl.policy.target import TargetOptions
from ding_marl.registry import BUFFER_REGISTRY


class ReplayLearnOptions(TargetOptions):
    update_per_collect: int = option(2, "Gradient steps in an iteration.", ge=1)
    batch_size: int = option(32, "Episodes, or chunks, in a gradient step.", ge=1)
    learning_starts: int = option(1000, "Steps collected before the first update.", ge=0)


class ReplayOtherOptions(Options):
    replay_buffer: Annotated[SerializeAsAny[Component], chosen_from(BUFFER_REGISTRY, "uniform")] = option(
        {}, ""
    )
