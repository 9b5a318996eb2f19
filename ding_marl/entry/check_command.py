"""`ding-marl check-env`."""

import contextlib
from typing import Any, TextIO

from ding_marl.config.files import merge
from ding_marl.entry.banner import table
from ding_marl.entry.eval_command import EnvOnly
from ding_marl.envs.checker import check_env
from ding_marl.envs.codec import leaves
from ding_marl.envs.source import EnvSource
from ding_marl.errors import ConfigError
from ding_marl.registry import POLICY_REGISTRY


def run_check(env_id: str, overrides: dict[str, Any], results: TextIO) -> None:
    options = EnvOnly.parse(merge({"env": {"env_id": env_id}}, overrides)).env
    with contextlib.closing(EnvSource(options)) as source:
        report = check_env(source, options)
    lines = [("env", f"{env_id} ({source.title})"), *source.spec.summary(), *report.facts]
    lines.append(("policies", _policies(source)))
    lines += [("warning", warning) for warning in report.warnings]
    print(table(lines if report.faults else [*lines, ("faults", "none found")]), file=results, flush=True)
    if report.faults:
        raise ConfigError(
            "\n".join([f"Found {len(report.faults)} fault(s):", *(f"- {fault}" for fault in report.faults)])
        )


def _policies(source: EnvSource) -> str:
    """Those that fit, and those that would with `env.action_bins`."""
    spec, policies = source.spec, {name: POLICY_REGISTRY.get(name) for name in POLICY_REGISTRY.names()}
    fitting = [name for name, policy in policies.items() if policy.misfit(spec) is None]
    bounds = [
        bound
        for group in spec.groups
        for _, leaf in leaves(group.action.description)
        if leaf["kind"] == "box"
        for bound in (*leaf["low"], *leaf["high"])
    ]
    if not bounds or None in bounds or source.batched:
        return ", ".join(fitting)
    others = [
        n for n, policy in policies.items() if n not in fitting and "multi_discrete" in policy.action_kinds
    ]
    return f"{', '.join(fitting)}; with env.action_bins also {', '.join(others)}"
