"""The stage that adds a curiosity bonus to rewards, and trains the model behind it."""

import math
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_marl.data import Batch, tree
from ding_marl.errors import ConfigError, RunError
from ding_marl.middleware.context import Context
from ding_marl.model.inputs import PartsNormalizer
from ding_marl.model.precision import in_float32
from ding_marl.model.shapes import InputShape
from ding_marl.model.tape import TapedMeter
from ding_marl.policy import TransitionOptions
from ding_marl.policy.acting import to_device
from ding_marl.policy.base import load_weights
from ding_marl.policy.parts.optimizer import Optimizer
from ding_marl.registry import REWARD_MODEL_REGISTRY
from ding_marl.reward_model import CuriosityOptions, Surprise
from ding_marl.reward_model.transitions import AgentScope, TeamScope, Transitions
from ding_marl.rl.normalizers import Standardizer

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer

_SCALE_MOMENTUM = 0.9
_ROWS_AT_ONCE = 2400  # for a bonus, so that the features of a whole rollout are never held


class _Watcher(nn.Module):
    """One reward model, with the statistics of its inputs and of its bonus."""

    moments: Tensor

    def __init__(self, scope: AgentScope | TeamScope, options: CuriosityOptions) -> None:
        super().__init__()
        self.scope = scope
        self.normalizer = PartsNormalizer(scope.parts, options.obs_norm)
        self.model = REWARD_MODEL_REGISTRY.build(
            options.type, InputShape.of(scope.parts), scope.actions, options
        )
        # the weight, and the weighted squares
        self.register_buffer("moments", torch.zeros(2, dtype=torch.float64))

    def forward(self, rows: Transitions) -> Surprise:
        return self.model(self.normalizer(rows.obs), rows.actions, rows.acted, self.normalizer(rows.next_obs))

    def bonus(self, rows: Transitions) -> Tensor:
        if not type(self.model).__module__.startswith("ding_marl."):  # a user's may compare rows
            return self(rows).bonus
        parts = (
            tree.map_arrays(itemgetter(slice(start, start + _ROWS_AT_ONCE)), rows)
            for start in range(0, len(rows.acted), _ROWS_AT_ONCE)
        )
        return torch.cat([self(part).bonus for part in parts])

    def normalized(self, bonus: Tensor) -> Tensor:
        self.moments.mul_(_SCALE_MOMENTUM).add_(
            torch.stack([torch.ones_like(self.moments[0]), bonus.double().square().mean()])
        )
        return bonus / ((self.moments[1] / self.moments[0]).sqrt().float() + 1e-12)


class Curiosity:
    """`transform_batch` adds a bonus to each batch just before its update, so the replay
    holds the task's rewards alone and no bonus is stale. The stage then trains on `ctx.rollout`.
    """

    checkpoint_key = "Curiosity"

    @in_float32
    def __init__(self, trainer: "Trainer") -> None:
        policy, options = trainer.policy, trainer.config.reward_model
        if not isinstance(options, CuriosityOptions):
            raise ConfigError(
                "reward_model.type must name a model whose `Options` class extends CuriosityOptions."
            )
        spec, self._options, self._device = policy.spec, options, policy.device
        if (
            options.scope == "agent"
            and spec.turn_based
            and spec.agent_num > 1
            and isinstance(policy.options, TransitionOptions)
        ):
            raise ConfigError(
                "With teammates that take turns, a replayed transition ends before its agent sees the "
                "outcome, so it would get no bonus. Set reward_model.scope=team."
            )
        scopes: list[Any] = (
            [TeamScope(spec)]
            if options.scope == "team"
            else [AgentScope(spec, n) for n in range(len(spec.groups))]
        )
        self.watchers: Any = nn.ModuleList(_Watcher(scope, options) for scope in scopes).to(policy.device)
        for module in self.watchers.modules():
            if isinstance(module, Standardizer):
                module.robust = policy.options.robust_norm
        policy.backend.accelerate(self.watchers)
        self._optimizers = [
            Optimizer(watcher.parameters(), options.learning_rate, 10.0, backend=policy.backend)
            for watcher in self.watchers
        ]
        self._rng = np.random.default_rng(trainer.seed_for("curiosity"))
        self._meter = TapedMeter()
        self._step = policy.backend.taped(self._descend, self.watchers, self._rng)

    @torch.no_grad()
    def transform_batch(self, batch: Batch, ctx: Context) -> Batch:
        steps, following = batch.steps, batch.next_observed()
        bonus = torch.zeros_like(steps.reward)
        for watcher in self.watchers:
            rows, where = watcher.scope.transitions(batch, following)
            if len(rows.acted):
                raw = watcher.bonus(rows)
                if not raw.isfinite().all():
                    raise self._failure("gave a bonus that is not finite", ctx)
                scaled = (
                    watcher.normalized(raw) * getattr(self._options, "eta", 1.0)
                    if self._options.normalize
                    else raw
                )
                bonus[..., watcher.scope.span] = torch.zeros_like(where, dtype=bonus.dtype).masked_scatter_(
                    where, scaled
                )
        bonus *= self._options.weight_at(ctx.env_step)
        self._meter.add(
            intrinsic_reward=bonus.mean(-1)[steps.valid].mean(),
            extrinsic_reward=steps.team_reward[steps.valid].mean(),
        )
        return batch.with_bonus(bonus)  # the team gets the mean, so `weight` means the same for any size

    @in_float32
    def __call__(self, ctx: Context) -> None:
        if ctx.rollout is None:
            return
        rollout = to_device(ctx.rollout, self._device)
        following = rollout.next_observed()
        for watcher, optimizer in zip(self.watchers, self._optimizers):
            rows, _ = watcher.scope.transitions(rollout, following)
            if not (count := len(rows.acted)):
                continue
            watcher.normalizer.update(rows.next_obs, torch.ones_like(rows.acted[:, 0]))
            order = torch.from_numpy(self._rng.permutation(count)).to(self._device)
            for chosen in order.tensor_split(math.ceil(count / self._options.batch_size)):
                try:
                    self._step(watcher, optimizer, tree.map_arrays(lambda x: x.index_select(0, chosen), rows))  # noqa: B023
                except RunError:
                    raise self._failure("has a loss that is not finite", ctx) from None
        ctx.metrics.update({f"curiosity/{name}": mean for name, mean in self._meter.take().items()})
        ctx.metrics["curiosity/weight"] = self._options.weight_at(ctx.env_step)

    def state_dict(self) -> dict[str, Any]:
        optimizers = [optimizer.state_dict() for optimizer in self._optimizers]
        return {
            "modules": self.watchers.state_dict(),
            "optimizers": optimizers,
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_weights(self.watchers, state["modules"])
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        self._rng.bit_generator.state = state["rng"]

    def _descend(self, watcher: _Watcher, optimizer: Optimizer, rows: Transitions) -> None:
        surprise = watcher(rows)
        optimizer.step(surprise.loss)
        self._meter.add(**surprise.metrics)

    def _failure(self, problem: str, ctx: Context) -> RunError:
        return RunError(
            f"Curiosity (reward model '{self._options.type}') {problem} at step {ctx.env_step:,}. The last "
            "checkpoint is intact. Lower reward_model.learning_rate or reward_model.eta."
        )
