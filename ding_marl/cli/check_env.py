"""`ding-marl check-env`."""

import contextlib
import time
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from ding_marl.cli.shared import results_only
from ding_marl.errors import ConfigError, table

if TYPE_CHECKING:
    from ding_marl.envs.source import EnvSource


def command(
    env: Annotated[
        str, typer.Argument(metavar="ENV", help="package.module:factory, file.py:factory, or a Gymnasium id.")
    ],
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[env.KEY=VALUE]...")] = None,
    seconds: Annotated[float, typer.Option(min=0, help="About how long the check may take.")] = 20,
    max_env_step: Annotated[
        int, typer.Option(metavar="N", min=1, help="The budget to show a plan for.")
    ] = 100_000,
) -> None:
    """Play random episodes; print the inferred spec, the step rate, the plan of a run, and any faults."""
    with results_only() as results:
        _check(env, overrides or [], seconds, max_env_step, results)


def _check(env_id: str, overrides: list[str], seconds: float, budget: int, results: TextIO) -> None:
    began = time.perf_counter()
    from ding_marl.config.files import merge, parse_overrides
    from ding_marl.envs.checker import check_env
    from ding_marl.envs.notes import Notes
    from ding_marl.envs.options import EnvOnly
    from ding_marl.envs.source import EnvSource
    from ding_marl.envs.variants import configured_variants, evaluated_variants
    from ding_marl.training.plan.steps import preview

    values = merge({"env": {"env_id": env_id}}, parse_overrides(overrides))
    options = EnvOnly.parse(values).env
    with contextlib.closing(EnvSource(options, notes=Notes(quiet=True))) as source:
        policies = _policies(source)  # first, since its imports count towards the time
        findings = check_env(source, options, seconds, spent=time.perf_counter() - began)
        source.check_variants(dict.fromkeys([*configured_variants(options), *evaluated_variants(options)]))
    lines = [("env", f"{env_id} ({source.title})"), *source.spec.summary(), *findings.facts]
    lines.append(("policies", policies))
    if findings.traits is not None and options.team is None:
        lines.append(
            ("auto", f"for {budget:,} steps (--max-env-step), a run with no policy named would choose:")
        )
        lines += preview(values | {"max_env_step": budget}, source, findings.traits)
    lines += [("warning", warning) for warning in findings.warnings]
    print(table(lines if findings.faults else [*lines, ("faults", "none found")]), file=results, flush=True)
    if findings.faults:
        raise ConfigError(
            "\n".join(
                [f"Found {len(findings.faults)} fault(s):", *(f"- {fault}" for fault in findings.faults)]
            )
        )


def _policies(source: "EnvSource") -> str:
    """Those that fit, and those that would with `env.action_bins`."""
    from ding_marl.envs.codec import leaves
    from ding_marl.registry import POLICY_REGISTRY

    spec, policies = source.spec, {name: POLICY_REGISTRY.get(name) for name in POLICY_REGISTRY.names()}
    fitting = [name for name, policy in policies.items() if policy.misfit(spec) is None]
    bounds = [
        bound
        for group in spec.groups
        for _, leaf in leaves(group.action.description)
        if leaf["kind"] == "box"
        for bound in (*leaf["low"], *leaf["high"])
    ]
    if not bounds or None in bounds or source.title == "batched":
        return ", ".join(fitting)
    others = [
        n for n, policy in policies.items() if n not in fitting and "multi_discrete" in policy.action_kinds
    ]
    return f"{', '.join(fitting)}; with env.action_bins also {', '.join(others)}"
