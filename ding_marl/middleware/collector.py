"""The stage that plays."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import model_validator

from ding_marl.config import Options, option
from ding_marl.config.options import incidental
from ding_marl.envs.variants import training_mixture
from ding_marl.errors import ConfigError, notice
from ding_marl.middleware.context import Context
from ding_marl.middleware.rollout_check import RolloutCheck
from ding_marl.middleware.rollouts import Conditions, Played, Quota, Rollouts
from ding_marl.policy import Policy, PolicyOptions
from ding_marl.policy.acting import player_for
from ding_marl.registry import POLICY_REGISTRY

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer


class CollectorOptions(Options):
    type: Literal["local", "ray"] = option("local", "Where rollouts are collected: here, or by Ray workers.")
    worker_num: int = option(2, "Ray workers, which share `env.collector_env_num`.", ge=1)
    address: str | None = incidental(
        None, "A Ray cluster's `host:port`. Default: `RAY_ADDRESS`, or else a private local instance."
    )
    overlap: bool = option(
        False,
        "Off-policy only: workers of any kind collect during the updates, with weights an iteration old.",
    )
    max_restarts: int = incidental(2, "How often a worker that keeps failing is replaced.", ge=0)
    placement_timeout: float = incidental(
        15, "Seconds to wait for the cluster to find CPUs for workers.", gt=0
    )

    @model_validator(mode="after")
    def _no_unused(self) -> Self:
        if self.type != "ray":
            keys = [key for key in type(self).model_fields if key not in ("type", "overlap")]
            self.refuse_unused("collector.type is not ray", *keys)
        return self

    def check_fits(self, copies: int, policy: PolicyOptions) -> None:
        if self.overlap and not POLICY_REGISTRY.get(policy.type).off_policy:
            raise ConfigError(
                f"collector.overlap collects with old weights, and '{policy.type}' is on-policy. Remove it."
            )
        if self.type != "ray":
            return
        for key, shared in (
            ("env.collector_env_num", copies),
            ("policy.collect.n_episode", policy.collect.n_episode),
        ):
            if shared is not None and shared < self.worker_num:
                raise ConfigError(
                    f"collector.worker_num is {self.worker_num:,}, but the workers share {key}, which is "
                    f"{shared:,}. Raise that, or use fewer workers."
                )


class Collector:
    """Writes `ctx.rollout` and `ctx.episodes`, and advances `env_step`, `agent_step` and `episode`."""

    checkpoint_key = "Collector"

    def __init__(self, trainer: "Trainer") -> None:
        policy, self._check = trainer.policy, RolloutCheck()
        self.quota = quota_of(policy)
        player = player_for(policy.options.collect)(
            policy.acting,
            self.quota.copies,
            policy.exploration,
            trainer.seed_for("collector"),
            policy.backend,
        )
        self.rollouts = Rollouts(player, trainer.training_envs, self.quota)

    def __call__(self, ctx: Context) -> None:
        hand_over(self.play(ctx), ctx)
        self._check(ctx)

    def play(self, ctx: Context) -> Played:
        return self.rollouts.play(ctx.env_step, conditions=conditions_of(ctx))

    def finish(self, ctx: Context) -> None:
        self._check.finish(ctx)

    def state_dict(self) -> dict[str, Any]:
        return self.rollouts.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rollouts.load_state_dict(state)
        note_restarts([state])


def quota_of(policy: Policy) -> Quota:
    options, copies = policy.options.collect, policy.env_options.collector_env_num
    return Quota(copies, math.ceil((options.n_sample or policy.default_n_sample) / copies), options.n_episode)


def conditions_of(ctx: Context) -> Conditions:
    collect = ctx.policy.options.collect
    cut_at = collect.early_time_limit if ctx.env_step < (collect.early_steps or 0) else None
    return Conditions(training_mixture(ctx.policy.env_options, ctx.env_kwargs), ctx.opponents, cut_at)


def hand_over(played: Played, ctx: Context) -> None:
    ctx.rollout, ctx.episodes = rollout, episodes = played
    ctx.env_step += int(np.count_nonzero(rollout.steps.valid))
    ctx.agent_step += int((rollout.observed.acts[:-1] & rollout.steps.valid[..., None]).sum())
    ctx.episode += 0 if episodes is None else len(episodes.returns)
    ctx.policy.env_step = ctx.env_step
    ctx.metrics.update(ctx.policy.exploration.metrics(ctx.env_step))


def note_restarts(states: Iterable[dict[str, Any]]) -> None:
    """`states` are saved ones of `Rollouts`."""
    if any(state["running"] and state["runner"] is None for state in states):
        notice(
            "This environment cannot be saved, so its running episodes restart. Everything else goes "
            "on from the checkpoint."
        )
