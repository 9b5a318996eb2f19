"""The stage that learns."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch

from ding_marl.data import Batch
from ding_marl.data.replay import Replay
from ding_marl.errors import ConfigError
from ding_marl.middleware.context import Context
from ding_marl.model.auxiliary import take_losses
from ding_marl.policy import Policy
from ding_marl.policy.acting import to_device
from ding_marl.registry import BUFFER_REGISTRY

Transform = Callable[[Batch, Context], Batch]


class Learner:
    """Reads `ctx.rollout`, updates the policy, advances `train_iter` and adds to `ctx.metrics`.

    Each batch passes through `transforms` just before its update; nothing that they do is stored.
    """

    def __init__(
        self,
        policy: Policy,
        template: Batch,
        seed: np.random.SeedSequence,
        transforms: Sequence[Transform] = (),
    ) -> None:
        self._policy, self._transforms = policy, transforms
        self.replay: Replay | None = None
        if policy.off_policy:
            options = policy.options.other.replay_buffer
            item = policy.replayed or policy.options.collect.unroll_len
            self.replay = BUFFER_REGISTRY.get(options.type)(options, template, item, seed)
            try:
                if policy.device.type != "cpu":
                    self.replay.keep_on(functools.partial(to_device, device=policy.device))
            except torch.OutOfMemoryError:
                raise ConfigError(
                    f"The replay's {self.replay.nbytes:,} bytes do not fit on the GPU. Lower "
                    "policy.other.replay_buffer.replay_buffer_size."
                ) from None

    def __call__(self, ctx: Context) -> None:
        if ctx.rollout is None:
            return
        policy, rollout = self._policy, to_device(ctx.rollout, self._policy.device)
        if self.replay is not None:
            self.replay.add(ctx.rollout)
        policy.before_updates(rollout)
        metrics: dict[str, list[float]] = defaultdict(list)  # a delayed actor reports on some updates only
        for batch in [rollout] if self.replay is None else self._samples(self.replay, ctx):
            for transform in self._transforms:
                batch = transform(batch, ctx)
            take_losses()  # any that a stage's own call of the model left waiting
            update = policy.update(batch)
            if self.replay is not None:
                self.replay.report(update.errors)
            ctx.train_iter += update.gradient_steps
            for name, value in update.metrics.items():
                metrics[name].append(value)
        policy.after_updates(rollout)
        for optimizer in policy.optimizers.values():
            while optimizer.auxiliary:
                name, values = optimizer.auxiliary.popitem()
                metrics[f"auxiliary/{name}"] += values
        ctx.metrics.update({name: fmean(values) for name, values in metrics.items()})

    def state_dict(self) -> dict[str, Any]:
        return {"replay": None if self.replay is None else self.replay.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.replay is not None:
            self.replay.load_state_dict(state["replay"])

    def _samples(self, replay: Replay, ctx: Context) -> Iterator[Batch]:
        learn = self._policy.options.learn
        if len(replay) and ctx.env_step >= learn.learning_starts:
            for _ in range(learn.update_per_collect):
                batch = replay.sample(learn.batch_size, ctx.env_step)
                yield to_device(batch, self._policy.device) if self._policy.device.type == "cpu" else batch
