"""Stops a run whose evaluations no longer improve."""

from ding_marl.registry import STAGE_REGISTRY


@STAGE_REGISTRY.register("patience")
class Patience:
    def __init__(self, steps=100_000):
        self.steps, self.best = steps, {"return": None, "step": 0}

    def __call__(self, ctx):
        if ctx.best_eval_return != self.best["return"]:
            self.best = {"return": ctx.best_eval_return, "step": ctx.env_step}
        ctx.metrics["steps_since_best"] = waited = ctx.env_step - self.best["step"]
        if waited >= self.steps:
            ctx.stop("no improvement")

    def state_dict(self):
        return self.best

    def load_state_dict(self, state):
        self.best = state
