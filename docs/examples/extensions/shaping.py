"""Pays a little for progress, so that a team has something to follow before it first succeeds."""

from ding_marl.registry import STAGE_REGISTRY


@STAGE_REGISTRY.register("shaping")
class Shaping:
    def __init__(self, weight=0.05):
        self.weight = weight

    def __call__(self, ctx):
        progress = ctx.rollout.steps.info["progress"]  # [T, B], through env.info_keys
        ctx.rollout = ctx.rollout.with_bonus(self.weight * progress)
        ctx.metrics["progress"] = progress.mean()
