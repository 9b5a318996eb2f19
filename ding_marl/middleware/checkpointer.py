"""The stage that saves the run, and what puts it back."""

import random
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ding_marl.config import Options, option
from ding_marl.errors import notice, require_same_keys
from ding_marl.middleware.context import KEPT, Context
from ding_marl.middleware.evaluator import EVAL_SEED_OFFSET
from ding_marl.model.devices import generator_state, restore_generator
from ding_marl.policy import Policy
from ding_marl.runs.checkpoint import write_checkpoint
from ding_marl.runs.outages import CannotWrite, Outage, insist

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer

_FIRST_RETRY_SECONDS = 5


class CheckpointOptions(Options):
    every_seconds: float = option(
        120, "Wall-clock time between checkpoints; 0 saves after every iteration.", ge=0
    )
    keep_every_steps: int | None = option(
        None, "Also keep the team at each multiple of this step, which `--which STEP` then loads.", ge=1
    )


class Checkpointer:
    """Saves the best team in the iteration that scored it, and everything by the clock and at the end.

    If a write fails, training goes on and it is tried again. Only the last save waits for the disk.
    """

    def __init__(self, trainer: "Trainer") -> None:
        self._trainer, self._saved_at, self._tried_at = trainer, 0.0, 0.0
        self._outage = Outage("checkpoints")
        self._written_best: dict[str, Any] | None = None
        self._to_keep: dict[int, dict[str, Any]] = {}  # teams by step, until they are written
        self.saved_step = 0  # a resume goes on from here

    def start(self, ctx: Context) -> None:
        self._saved_at = self._tried_at = ctx.wall_seconds
        self.saved_step = ctx.env_step

    def __call__(self, ctx: Context) -> None:
        self._note_best(ctx)
        if (every := self._trainer.config.checkpoint.keep_every_steps) and ctx.passed_multiple_of(every):
            self._to_keep[ctx.env_step // every * every] = self._team(ctx)
        interval = self._trainer.config.checkpoint.every_seconds
        if failures := self._outage.failures:  # ever less often, since a large write is slow to fail
            interval = min(interval, _FIRST_RETRY_SECONDS * 2 ** (failures - 1))
        if ctx.wall_seconds - self._tried_at >= interval and ctx.stop_reason is None:
            self._tried_at = ctx.wall_seconds
            self._outage.attempt(lambda: self.save(ctx))
        elif not failures:
            self._outage.attempt(self._write_teams)

    def finish(self, ctx: Context) -> None:
        self._note_best(ctx)
        insist(lambda: self.save(ctx), ctx.wall_seconds - self._saved_at)

    def save(self, ctx: Context) -> None:
        try:
            self._write_teams()
        finally:  # a file that is held must not cost the other
            self._write_latest(ctx)
        self._trainer.folder.write_summary(summary_of(self._trainer))

    def _write_latest(self, ctx: Context) -> None:
        trainer = self._trainer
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
            | ({"env_kwargs": ctx.env_kwargs} if ctx.env_kwargs else {})
        )
        self._saved_at, self.saved_step = ctx.wall_seconds, ctx.env_step

    def _note_best(self, ctx: Context) -> None:
        best = self._trainer.best_team
        if ctx.best_eval_step == ctx.env_step and (best is None or best["env_step"] != ctx.env_step):
            self._trainer.best_team = self._team(ctx)

    def _write_teams(self) -> None:
        trainer = self._trainer
        for step, team in list(self._to_keep.items()):
            write_checkpoint(trainer.folder.kept(step), {"header": trainer.header, "team": team})
            del self._to_keep[step]
        if (best := trainer.best_team) is not self._written_best:
            record = trainer.stages.built_in["evaluator"].best_record()
            score = {"return": trainer.ctx.best_eval_return, "evaluator": record}
            write_checkpoint(trainer.folder.best, {"header": trainer.header, "team": best, "score": score})
            self._written_best = best

    @staticmethod
    def _team(ctx: Context) -> dict[str, Any]:
        # The probe's steps have trained nothing.
        return team_of(ctx.policy) | {"env_step": ctx.env_step if ctx.iteration else 0}


def team_of(policy: Policy) -> dict[str, Any]:
    weights = {name: tensor.detach().clone() for name, tensor in policy.acting.state_dict().items()}
    return {"env_step": policy.env_step, "weights": weights, "sampled": policy.plays_sampled}


def summary_of(trainer: "Trainer") -> dict[str, Any]:
    config, ctx = trainer.config, trainer.ctx
    return {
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
        **trainer.stages.built_in["evaluator"].summary(),
        **(teacher.summary() if (teacher := trainer.stages.built_in.get("teacher")) else {}),
    } | ({"random": random_score} if (random_score := trainer.header["random"]) else {})


def record_crash(trainer: "Trainer", error: BaseException) -> None:
    crash = {"stop_reason": None, "error": f"Crashed with {type(error).__name__}: {error}"}
    try:
        trainer.folder.write_summary(summary_of(trainer) | crash)
    except CannotWrite as failure:
        notice(f"{failure.problem} It does not say that the run crashed.")


def restore_team(trainer: "Trainer", saved: dict[str, Any]) -> None:
    """The counters, the policy and the best team."""
    require_same_keys(KEPT, saved["context"])
    for name in KEPT:
        setattr(trainer.ctx, name, saved["context"][name])
    trainer.ctx.env_kwargs = saved.get("env_kwargs", {})
    trainer.policy.load_state_dict(saved["policy"])
    trainer.policy.plays_sampled = saved["team"].get("sampled", False)
    trainer.best_team = saved["best"]
    _adopt_later_best(trainer, saved)


def _adopt_later_best(trainer: "Trainer", saved: dict[str, Any]) -> None:
    """A best team from after the checkpoint stays the one to beat, since the run may not find it again."""
    best, ctx = trainer.folder.load_best(), trainer.ctx
    if best is None or (step := best["team"]["env_step"]) <= ctx.env_step:
        return
    notice(f"Resuming from step {ctx.env_step:,}. The best team is later, from step {step:,}, and is kept.")
    score = best.get("score", {})  # 0.1.0 wrote none; the next evaluation finds it
    trainer.best_team, ctx.best_eval_step = best["team"], step
    ctx.best_eval_return = score.get("return")
    saved["stages"].get("Evaluator", {}).update(score.get("evaluator", {"best_returns": []}))


def restore_stages(trainer: "Trainer", saved: dict[str, Any]) -> None:
    """The rest, once the list of stages is as its user wants it."""
    trainer.stages.load(saved["stages"], saved.get("pipeline"))
    for_torch, for_numpy, (version, words, gauss), *for_gpu = saved["global_rng"]
    restore_generator(trainer.policy.device, for_gpu)
    torch.set_rng_state(torch.tensor(for_torch))
    np.random.set_state(for_numpy)
    random.setstate((version, tuple(words), gauss))
