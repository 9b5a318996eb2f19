"""What a run prints about itself before it trains."""

from datetime import timedelta
from typing import Any

from ding_marl.data.replay import Replay
from ding_marl.errors import table
from ding_marl.machine import cpu_allowance, format_bytes
from ding_marl.middleware import Context
from ding_marl.middleware.collector import quota_of
from ding_marl.model.inputs import TeamAsSet
from ding_marl.policy import Policy
from ding_marl.training.placement import Placement, processes
from ding_marl.training.plan.steps import in_words


def banner(
    placement: Placement,
    api: str,
    ctx: Context,
    replay: Replay | None,
    random: dict[str, Any] | None,
    has_rival: bool = False,
) -> str:
    policy, config, env = ctx.policy, placement.config, placement.config.env
    memory = "recurrent" if policy.acting.hidden_size else "feed-forward"
    apart = policy.backend.acts_on_cpu(policy.acting.network, policy.spec, env.collector_env_num)
    device = f"{policy.device} (acting on the CPU, as its steps are small)" if apart else policy.device
    lines = [
        (
            "run",
            f"{policy.run_dir} (seed {config.seed})"
            + (f", from step {ctx.env_step:,}" if ctx.iteration else ""),
        ),
        ("env", f"{env.env_id or env.type or 'env_fn'} ({api}), {env.collector_env_num} copies"),
        *_spec_in_words(policy),
        (
            "policy",
            f"{config.policy.type}, {memory}, {policy.parameter_count():,} parameters, on {device}, "
            f"{config.threads} thread(s)",
        ),
    ]
    collector, why = config.collector, f", since {placement.reason}" if placement.reason else ""
    timing = f"collecting {'during' if collector.overlap else 'between'} the updates"
    if collector.type == "ray":
        lines.append(("workers", f"{collector.worker_num} on Ray, {timing}"))
    elif (count := processes(config)) or why:
        lines.append(("workers", f"{count}, {timing}{why}" if count else f"none{why}"))
    if config.reward_model is not None:
        lines.append(("curiosity", config.reward_model.type))
    if (model := config.world_model) is not None:
        amount = f"{getattr(model, 'ratio', 0):.3g} imagined steps for each real one"
        lines.append(("world model", f"{model.type}; {amount}, once it has earned trust"))
    if (teacher := config.teacher) is not None:
        until = (
            f"for {teacher.updates:,} updates"
            if config.takes_no_steps
            else f"until step {teacher.fade_steps:,}"
        )
        lines.append(
            ("teacher", f"{' and '.join(filter(None, (teacher.actor, teacher.data)))}, imitated {until}")
        )
    if config.takes_no_steps:
        return table(lines)
    lines += [
        ("limit", f"{name} of at most {each.limit:g} an episode") for name, each in config.constraints.items()
    ]
    if env.others == "pool":
        who = "a rival that learns in turn" if has_rival else "the team, which plays both sides"
        lines.append(("others", f"earlier copies of {who} (env.pool.rival); in evaluation, random"))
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
    if random is not None:
        lines.append(("random", f"scores {random['mean_return']:.4g} over {random['episodes']} episodes"))
    lines += [] if ctx.iteration else in_words(config)
    return table([*lines, ("time", _estimate(placement, ctx))])


def _spec_in_words(policy: Policy) -> list[tuple[str, str]]:
    *lines, (_, state) = policy.spec.summary()
    if isinstance(policy.state, TeamAsSet):
        unread = "; the environment's own is not read, since no sets are declared in it" * bool(
            policy.spec.state
        )
        state = (
            f"the agents, {state}"
            if policy.spec.state_entities
            else f"the agents' observations, as a set{unread}"
        )
    return [*lines, ("state", state)]


def _estimate(placement: Placement, ctx: Context) -> str:
    config = placement.config
    left = max(config.max_env_step - ctx.env_step, 0)
    if config.max_minutes is not None:
        return f"at most {_clock(60 * config.max_minutes - ctx.wall_seconds)} (max_minutes)"
    if ctx.iteration:
        return f"about {_clock(left * ctx.wall_seconds / ctx.env_step)} more, at the pace so far"
    if placement.step_seconds is None:
        return "estimated on the first line of progress"
    on_ray = config.collector.type == "ray"
    at_once = config.collector.worker_num if on_ray else min(processes(config) or 1, cpu_allowance())
    seconds = left * (1 + (config.policy.eval.share or 0)) * placement.step_seconds / at_once
    return f"about {_clock(seconds)} in the simulator ({placement.step_in_words()}), plus learning"


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(min(max(seconds, 0), 1e9)))
