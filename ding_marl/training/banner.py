"""What a run prints about itself before it trains."""

from ding_marl.data.replay import Replay
from ding_marl.errors import table
from ding_marl.machine import format_bytes
from ding_marl.middleware import Context
from ding_marl.middleware.collector import quota_of
from ding_marl.training.config import Config


def banner(config: Config, api: str, ctx: Context, replay: Replay | None) -> str:
    policy, env = ctx.policy, config.env
    memory = "recurrent" if policy.acting.hidden_size else "feed-forward"
    lines = [
        (
            "run",
            f"{policy.run_dir} (seed {config.seed})"
            + (f", from step {ctx.env_step:,}" if ctx.env_step else ""),
        ),
        ("env", f"{env.env_id or env.type or 'env_fn'} ({api}), {env.collector_env_num} copies"),
        *policy.spec.summary(),
        (
            "policy",
            f"{config.policy.type}, {memory}, {policy.parameter_count():,} parameters, on {policy.device}, "
            f"{config.threads} thread(s)",
        ),
    ]
    if (collector := config.collector).type == "ray":
        timing = "during the updates" if collector.overlap else "between the updates"
        lines.append(("workers", f"{collector.worker_num} on Ray, collecting {timing}"))
    if config.reward_model is not None:
        lines.append(("curiosity", config.reward_model.type))
    if replay is not None:
        size = f"{replay.capacity:,} steps, {replay.nbytes:,} bytes ({format_bytes(replay.nbytes)})"
        lines.append(("replay", f"{size}; {replay.description}"))
    quota = quota_of(policy)
    steps = quota.steps or (quota.n_episode or 0) * (policy.spec.time_limit or 0)
    if steps and (updates := policy.updates_per_iteration(steps)) is not None:
        unit = (
            f"{quota.n_episode} episodes, if each runs to its limit"
            if quota.n_episode
            else f"{steps:,} steps"
        )
        lines.append(("updates", f"{updates / steps:.4g} updates per env step ({updates} for every {unit})"))
    elif not steps:
        lines.append(
            (
                "updates",
                f"after every {quota.n_episode} episodes; updates per env step depend on their length",
            )
        )
    if share := config.policy.eval.share:
        lines.append(
            ("evaluation", f"fitted to add at most about {share:.0%} to the steps (policy.eval.share)")
        )
    return table(lines)
