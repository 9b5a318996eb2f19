"""The stage that learns."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from ding_marl.data import Batch
from ding_marl.data.meter import Meter
from ding_marl.data.replay import Replay, samples_of
from ding_marl.errors import RunError, notice
from ding_marl.middleware.collector import quota_of
from ding_marl.middleware.context import Context
from ding_marl.middleware.rollouts import allocate_rollout
from ding_marl.middleware.scales import ScaleWatch
from ding_marl.middleware.stages import Stages
from ding_marl.model.auxiliary import collecting_losses
from ding_marl.model.precision import in_float32
from ding_marl.policy import OffPolicyOptions
from ding_marl.policy.acting import to_device
from ding_marl.policy.base import Update
from ding_marl.policy.parts.replay import make_replay

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer


class Learner:
    """Reads `ctx.rollout`, updates the policy, advances `train_iter` and adds to `ctx.metrics`.

    Just before its update, each batch passes through the `transform_batch` of every stage that has one.
    Nothing that those do is stored.
    """

    checkpoint_key = "Learner"

    def __init__(self, trainer: "Trainer") -> None:
        self._policy = policy = trainer.policy
        self._stages = trainer.stages
        self._scales = ScaleWatch(policy) if policy.options.robust_norm else None
        self.replay: Replay | None = None
        if isinstance(policy.options, OffPolicyOptions):
            self._learn = policy.options.learn
            template = allocate_rollout(
                policy.acting, 1, quota_of(policy).copies, policy.env_options.info_keys
            )
            self.replay = make_replay(
                policy.options, policy.recurrent, template, policy.device, trainer.seed_for("replay")
            )

    @in_float32
    def __call__(self, ctx: Context) -> None:
        if ctx.rollout is None:
            return
        policy, rollout, meter = self._policy, to_device(ctx.rollout, self._policy.device), Meter()
        if (scales := self._scales) is not None:
            if scales.before_updates(ctx.rollout, ctx.env_step):
                self.forget()
            rollout = scales.limit(rollout)
        if self.replay is not None:
            self.replay.add(ctx.rollout)
        policy.before_updates(rollout)
        for batch in [rollout] if self.replay is None else self._samples(self.replay, ctx):
            update = update_on(batch, self._stages, ctx, meter)
            if self.replay is not None:
                self.replay.report(update.errors)
            ctx.train_iter += update.gradient_steps
        policy.after_updates(rollout)
        if scales is not None and scales.after_updates(ctx.env_step):
            self.forget()
        ctx.metrics.update(meter.take() | policy.meter.take())

    def take_in(self, recorded: Batch) -> None:
        """Episodes from before the run, for the replay and the policy's statistics."""
        if self.replay is not None:
            self.replay.add(recorded)
        rollout = to_device(recorded, self._policy.device)
        self._policy.before_updates(rollout)
        self._policy.after_updates(rollout)

    def forget(self) -> None:
        if self.replay is not None and hasattr(self.replay, "clear"):
            self.replay.clear()
        elif self.replay is not None:
            notice(f"{type(self.replay).__name__} has no clear(), so it keeps the steps in the old units.")

    def state_dict(self) -> dict[str, Any]:
        scales = {} if self._scales is None else {"scales": self._scales.state_dict()}
        return {"replay": None if self.replay is None else self.replay.state_dict()} | scales

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.replay is not None:
            self.replay.load_state_dict(state["replay"])
        if self._scales is not None:
            self._scales.load_state_dict(state["scales"])

    def _samples(self, replay: Replay, ctx: Context) -> Iterator[Batch]:
        learn = self._learn
        if not len(replay) or ctx.env_step < learn.learning_starts:
            return
        for sample in samples_of(replay, learn.update_per_collect, learn.batch_size, ctx.env_step):
            batch = on_device(sample, self._policy.device)
            yield batch if self._scales is None else self._scales.limit(batch)


def update_on(batch: Batch, stages: Stages, ctx: Context, meter: Meter) -> Update:
    """Pass `batch` through the stages' `transform_batch`, and update the policy."""
    for name, stage in stages.with_hook("transform_batch"):
        if not isinstance(batch := stage.transform_batch(batch, ctx), Batch):
            raise RunError(f"In the stage '{name}', transform_batch must return the batch.")
    with collecting_losses(meter):
        update = ctx.policy.update(batch)
    meter.add(**update.metrics)
    return update


def on_device(sample: Batch, device: torch.device) -> Batch:
    """A replay for a GPU keeps its rows there already."""
    return to_device(sample, device) if device.type == "cpu" else sample
