"""The options of every policy that learns from a replay, and the replay that they describe."""

import functools

import numpy as np
import torch

from ding_marl.config import Component, Options, choice, option
from ding_marl.data import Batch
from ding_marl.data.replay import Replay
from ding_marl.data.transition_store import TransitionSpec
from ding_marl.errors import ConfigError
from ding_marl.policy.acting import to_device
from ding_marl.policy.options import LearnOptions, PolicyOptions
from ding_marl.policy.parts.target import TargetOptions
from ding_marl.registry import BUFFER_REGISTRY


class OffPolicyLearnOptions(TargetOptions, LearnOptions):
    update_per_collect: int = option(2, "Gradient steps in an iteration.", ge=1)
    batch_size: int = option(32, "Episodes, or chunks, in a gradient step.", ge=1)
    learning_starts: int = option(1000, "Steps collected before the first update.", ge=0)


class ReplayOtherOptions(Options):
    replay_buffer: Component = choice(BUFFER_REGISTRY, "uniform")


class OffPolicyOptions(PolicyOptions):
    learn: OffPolicyLearnOptions = option({}, "")
    other: ReplayOtherOptions = option({}, "")


class TransitionOptions(OffPolicyOptions):
    nstep: int = option(1, "Rewards in a target before it takes the target critics' word for the rest.", ge=1)


def make_replay(
    options: OffPolicyOptions,
    recurrent: bool,
    template: Batch,
    device: torch.device,
    seed: np.random.SeedSequence,
) -> Replay:
    item: int | TransitionSpec = options.collect.unroll_len
    if isinstance(options, TransitionOptions):
        item = TransitionSpec(options.nstep, options.collect.unroll_len if recurrent else None)
    section = options.other.replay_buffer
    replay = BUFFER_REGISTRY.build(section.type, section, template, item, seed)
    try:
        if device.type != "cpu":
            replay.keep_on(functools.partial(to_device, device=device))
    except torch.OutOfMemoryError:
        raise ConfigError(
            f"The replay's {replay.nbytes:,} bytes do not fit on the GPU. Lower "
            "policy.other.replay_buffer.replay_buffer_size."
        ) from None
    return replay
