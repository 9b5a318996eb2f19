"""The stage that saves the run, and what puts it back."""

import random
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ding_marl.config import Options, option
from ding_marl.errors import require_same_keys
from ding_marl.middleware.context import KEPT, Context
from ding_marl.middleware.evaluator import EVAL_SEED_OFFSET
from ding_marl.model.devices import generator_state, restore_generator
from ding_marl.runs.checkpoint import write_checkpoint

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer


class CheckpointOptions(Options):
    every_seconds: float = option(
        120, "Wall-clock time between checkpoints; 0 saves after every iteration.", ge=0
    )


class Checkpointer:
    """Saves the best team in the iteration that scored it, and everything by the clock and at the end."""

    def __init__(self, trainer: "Trainer") -> None:
        self._trainer, self._saved_at = trainer, 0.0

    def start(self, ctx: Context) -> None:
        self._saved_at = ctx.wall_seconds

    def __call__(self, ctx: Context) -> None:
        self._save_if_best(ctx)
        due = ctx.wall_seconds - self._saved_at >= self._trainer.config.checkpoint.every_seconds
        if due and ctx.stop_reason is None:
            self.save(ctx)

    def finish(self, ctx: Context) -> None:
        self._save_if_best(ctx)
        self.save(ctx)

    def save(self, ctx: Context) -> None:
        trainer, config = self._trainer, self._trainer.config
        trainer.folder.save_latest(
            {
                "header": trainer.header,
                "team": self._team(ctx),
                "best": trainer.best_team,
                "context": {name: getattr(ctx, name) for name in KEPT},
                "policy": ctx.policy.state_dict(),
                "stages": {name: stage.state_dict() for name, stage in trainer.stages.with_state().items()},
                "pipeline": trainer.stages.describe(),
                "global_rng": [
                    torch.get_rng_state(),
                    np.random.get_state(legacy=False),
                    random.getstate(),
                    *generator_state(ctx.policy.device),
                ],
            }
        )
        self._saved_at = ctx.wall_seconds
        trainer.folder.write_summary(
            {
                "exp_name": config.exp_name,
                "seed": config.seed,
                "eval_seed": EVAL_SEED_OFFSET + config.seed,
                "env_step": ctx.env_step,
                "train_iter": ctx.train_iter,
                "wall_seconds": ctx.wall_seconds,
                "best_eval_return": ctx.best_eval_return,
                "best_eval_step": ctx.best_eval_step,
                "final_eval_return": ctx.last_eval_return,
                "stop_reason": ctx.stop_reason,
            }
        )

    def _save_if_best(self, ctx: Context) -> None:
        best = self._trainer.best_team
        if ctx.best_eval_step == ctx.env_step and (best is None or best["env_step"] != ctx.env_step):
            self._trainer.best_team = self._team(ctx)
            _write_best(self._trainer)

    @staticmethod
    def _team(ctx: Context) -> dict[str, Any]:
        weights = {name: tensor.detach().clone() for name, tensor in ctx.policy.acting.state_dict().items()}
        return {"env_step": ctx.env_step, "weights": weights}


def restore_team(trainer: "Trainer", saved: dict[str, Any]) -> None:
    """The counters, the policy and the best team."""
    require_same_keys(KEPT, saved["context"])
    for name in KEPT:
        setattr(trainer.ctx, name, saved["context"][name])
    trainer.policy.load_state_dict(saved["policy"])
    trainer.best_team = saved["best"]


def restore_stages(trainer: "Trainer", saved: dict[str, Any]) -> None:
    """The rest, once the list of stages is as its user wants it."""
    trainer.stages.load(saved["stages"], saved.get("pipeline"))
    for_torch, for_numpy, (version, words, gauss), *for_gpu = saved["global_rng"]
    restore_generator(trainer.policy.device, for_gpu)
    torch.set_rng_state(torch.tensor(for_torch))
    np.random.set_state(for_numpy)
    random.setstate((version, tuple(words), gauss))
    _write_best(trainer)  # the file may be from after the checkpoint, a stretch that is now done again


def _write_best(trainer: "Trainer") -> None:
    if trainer.best_team is not None:
        write_checkpoint(trainer.folder.best, {"header": trainer.header, "team": trainer.best_team})
