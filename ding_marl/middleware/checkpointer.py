"""The stage that saves the run, and puts it back."""

import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ding_marl.config import Options, option
from ding_marl.errors import notice
from ding_marl.middleware.context import KEPT, Context
from ding_marl.runs.checkpoint import write_checkpoint
from ding_marl.runs.folder import RunFolder


class CheckpointOptions(Options):
    every_seconds: float = option(
        120, "Wall-clock time between checkpoints; 0 saves after every iteration.", ge=0
    )


class Checkpointer:
    """Saves the best team in the iteration that scored it, and everything by the clock and at the end."""

    def __init__(
        self,
        folder: RunFolder,
        options: CheckpointOptions,
        header: Mapping[str, Any],
        facts: Mapping[str, Any],
        stages: Mapping[str, Any],
    ) -> None:
        """`header` goes in every checkpoint, and `facts` in the summary. `stages` are those with state, of
        which the logger is the last.
        """
        self._folder, self._options = folder, options
        self._header, self._facts, self._stages = header, facts, stages
        self._best: dict[str, Any] | None = None
        self._saved_at = 0.0

    def __call__(self, ctx: Context) -> None:
        self._save_if_best(ctx)
        if ctx.stop_reason is None and ctx.wall_seconds - self._saved_at >= self._options.every_seconds:
            self.save(ctx)

    def finish(self, ctx: Context) -> None:
        self._save_if_best(ctx)
        self.save(ctx)

    def save(self, ctx: Context) -> None:
        self._folder.save_latest(
            {
                "header": self._header,
                "team": self._team(ctx),
                "best": self._best,
                "context": {name: getattr(ctx, name) for name in KEPT},
                "policy": ctx.policy.state_dict(),
                "stages": {name: stage.state_dict() for name, stage in self._stages.items()},
                "global_rng": [torch.get_rng_state(), np.random.get_state(legacy=False), random.getstate()],
            }
        )
        self._saved_at = ctx.wall_seconds
        self._folder.write_summary(
            {
                **self._facts,
                "env_step": ctx.env_step,
                "train_iter": ctx.train_iter,
                "wall_seconds": ctx.wall_seconds,
                "best_eval_return": ctx.best_eval_return,
                "best_eval_step": ctx.best_eval_step,
                "final_eval_return": ctx.last_eval_return,
                "stop_reason": ctx.stop_reason,
            }
        )

    def restore(self, ctx: Context, state: dict[str, Any]) -> None:
        for name in KEPT:
            setattr(ctx, name, state["context"][name])
        ctx.policy.load_state_dict(state["policy"])
        stages, states = dict(self._stages), dict(state["stages"])
        # The logger is found by its place, the last: a user's stage called Logger takes its name.
        stages.popitem()[1].load_state_dict(states.popitem()[1])
        for name, saved in states.items():
            if name in stages:
                stages[name].load_state_dict(saved)
            else:
                notice(
                    f"The run had a stage '{name}', which is not given now. Pass it in `stages` to keep "
                    "its state."
                )
        for_torch, for_numpy, (version, words, gauss) = state["global_rng"]
        torch.set_rng_state(torch.tensor(for_torch))
        np.random.set_state(for_numpy)
        random.setstate((version, tuple(words), gauss))
        self._best, self._saved_at = state["best"], ctx.wall_seconds

    def rewrite_best(self) -> None:
        """The file may be from after the checkpoint, a stretch that a resumed run does again."""
        if self._best is not None:
            write_checkpoint(self._folder.best, {"header": self._header, "team": self._best})

    def _save_if_best(self, ctx: Context) -> None:
        if ctx.best_eval_step == ctx.env_step and (
            self._best is None or self._best["env_step"] != ctx.env_step
        ):
            self._best = self._team(ctx)
            self.rewrite_best()

    @staticmethod
    def _team(ctx: Context) -> dict[str, Any]:
        weights = {name: tensor.detach().clone() for name, tensor in ctx.policy.acting.state_dict().items()}
        return {"env_step": ctx.env_step, "weights": weights}
