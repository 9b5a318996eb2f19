"""The stage that fits a world model to real steps, and lets the policy learn in it (Janner et al., 2019)."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ding_marl.data import Batch, tree
from ding_marl.data.meter import Meter
from ding_marl.errors import ConfigError, RunError, notice
from ding_marl.middleware.collector import quota_of
from ding_marl.middleware.context import Context
from ding_marl.middleware.dreamer import Dreamer
from ding_marl.middleware.rollouts import allocate_rollout
from ding_marl.model.precision import in_float32
from ding_marl.policy.acting import to_device
from ding_marl.policy.base import load_weights
from ding_marl.policy.parts.optimizer import Optimizer
from ding_marl.registry import WORLD_MODEL_REGISTRY
from ding_marl.world_model import Layout, WorldModel, WorldModelOptions
from ding_marl.world_model.check import check, unexplained
from ding_marl.world_model.experience import Experience, Rows, draw
from ding_marl.world_model.layout import why_unmodelled

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer

_MOMENTUM = 0.5  # of the errors, from one check to the next
_PATIENCE, _PROGRESS = (
    8,
    0.9,
)  # checks in a row that the model may fail, unless its error falls by that factor


class Imagination:
    """Reads `ctx.rollout`. Its steps and its updates count against no budget."""

    checkpoint_key = "Imagination"

    @in_float32
    def __init__(self, trainer: "Trainer") -> None:
        self._policy, options = (policy := trainer.policy), trainer.config.world_model
        if not isinstance(options, WorldModelOptions):
            raise ConfigError("world_model.type must name a model whose `Options` extend WorldModelOptions.")
        if why := why_unmodelled(policy.spec):
            raise ConfigError(f"A world model cannot learn this task, because {why}.")
        self._options, layout = options, Layout(policy.spec)
        self._rng = np.random.default_rng(trainer.seed_for("world_model"))
        with torch.random.fork_rng(devices=[]):  # so that a run which falls back repeats one without a model
            self.model: WorldModel = WORLD_MODEL_REGISTRY.build(options.type, layout, options).to(
                policy.device
            )
        policy.backend.accelerate(self.model)
        self._optimizer = Optimizer(
            self.model.parameters(),
            options.learning_rate,
            10.0,
            backend=policy.backend,
            weight_decay=options.weight_decay,
            decayed=[each for name, each in self.model.named_parameters() if not name.endswith("bias")],
        )
        template = allocate_rollout(policy.acting, 1, quota_of(policy).copies)
        self._experience = Experience(layout, template, policy.own_rewards)
        self._dreamer = Dreamer(trainer, self.model, self._experience, self._rng)
        self._errors, self._failures = np.zeros((2, 2, options.rollout_length)), 0
        self._to_beat = math.inf  # the error under which an untrusted model counts as improving
        self._owed = 0.0  # imagined steps

    @in_float32
    def __call__(self, ctx: Context) -> None:
        if ctx.rollout is None or self._failures >= _PATIENCE:
            return
        if not _moves_together(ctx.rollout):
            self._give_up(ctx, "agents wait, or join in mid-episode, which it cannot predict")
            return
        self._experience.add(ctx.rollout)
        if self._experience.fresh_steps >= (self._options.train_freq or 1):
            is_fitted = len(self._experience.known.done) > 0
            fresh = self._experience.take_fresh()
            if is_fitted:
                self._check(fresh, ctx)
            if self._failures < _PATIENCE:
                self._fit(fresh, ctx)
        ctx.metrics["world_model/horizon"] = self._dreamer.horizon
        if self._dreamer.horizon and ctx.env_step >= getattr(
            self._policy.options.learn, "learning_starts", 0
        ):
            meter = Meter()
            ratio = self._dreamer.share * self._options.ratio_at(ctx.env_step)
            self._owed += ratio * int(ctx.rollout.steps.valid.sum())
            while self._owed > 0:
                self._owed -= self._dreamer.learn(ctx, meter)
            ctx.metrics |= {f"imagined/{name}": mean for name, mean in meter.take().items()}

    def finish(self, ctx: Context) -> None:
        if not ctx.interrupted and not self._dreamer.steps and self._failures < _PATIENCE:
            notice(
                "The world model never earned trust within the budget, so only real steps were learned from."
            )

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "experience": self._experience.state_dict(),
            "dreamer": self._dreamer.state_dict(),
            "rng": self._rng.bit_generator.state,
            "errors": self._errors,
            "failures": self._failures,
            "to_beat": self._to_beat,
            "owed": self._owed,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_weights(self.model, state["model"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._experience.load_state_dict(state["experience"])
        self._dreamer.load_state_dict(state["dreamer"])
        self._rng.bit_generator.state = state["rng"]
        self._errors, self._failures, self._owed = state["errors"].copy(), state["failures"], state["owed"]
        self._to_beat = state["to_beat"]

    def _check(self, fresh: Rows, ctx: Context) -> None:
        options = self._options
        found = check(self.model, fresh, options.rollout_length, self._policy.own_rewards, self._rng)
        self._errors = _MOMENTUM * self._errors + found.errors
        errors = unexplained(self._errors)
        horizon = int(np.flatnonzero(errors < options.tolerance).max(initial=-1)) + 1
        # Plenty of steps from a rough model would drown what the real ones say.
        share = min(2 - 2 * float(errors[:horizon].min(initial=options.tolerance)) / options.tolerance, 1)
        self._dreamer.trust(horizon, found.most_doubt, share)
        self._failures += 1
        if horizon or errors.min() < self._to_beat:
            self._failures, self._to_beat = 0, _PROGRESS * float(errors.min())
        ctx.metrics["world_model/reward_error"] = float(errors.min())
        ctx.metrics["world_model/observation_error"] = found.observation_error
        if self._failures >= _PATIENCE:
            self._give_up(
                ctx,
                f"on new episodes it misses {min(errors.min(), 1):.0%} of the rewards' variance, and "
                f"world_model.tolerance is {options.tolerance:g}",
            )

    def _fit(self, fresh: Rows, ctx: Context) -> None:
        options, known, device = self._options, self._experience.known, self._policy.device
        self.model.observe(to_device(tree.index(fresh.steps, fresh.valid), device))
        drawn = draw(known, options.update_per_fit * options.batch_size, self._rng)
        for step, places in enumerate(zip(*(np.split(each, options.update_per_fit) for each in drawn))):
            loss = self.model.loss(to_device(tree.index(known.steps, places), device))
            rate = min((step + 1) / 10, 1 - step / options.update_per_fit)
            try:
                self._optimizer.step(loss, rate)
            except RunError:
                self._give_up(ctx, "its loss is not finite")
                return

    def _give_up(self, ctx: Context, reason: str) -> None:
        self._failures = _PATIENCE
        self._dreamer.trust(0, math.inf, 0)
        notice(
            f"The world model cannot learn this task: {reason}. From step {ctx.env_step:,} on, the run "
            "learns from real steps alone."
        )


def _moves_together(rollout: Batch) -> bool:
    observed = tree.index(rollout.observed, slice(-1))
    return rollout.joined() is None and bool((observed.acts == observed.alive)[rollout.steps.valid].all())
