"""`ding-marl check-env`."""

import contextlib
from typing import Any, TextIO

from ding_marl.config.files import merge
from ding_marl.entry.banner import table
from ding_marl.entry.eval_command import EnvOnly
from ding_marl.envs.checker import check_env
from ding_marl.envs.source import EnvSource
from ding_marl.errors import ConfigError
from ding_marl.registry import POLICY_REGISTRY


def run_check(env_id: str, overrides: dict[str, Any], results: TextIO) -> None:
    options = EnvOnly.parse(merge({"env": {"env_id": env_id}}, overrides)).env
    with contextlib.closing(EnvSource(options)) as source:
        report = check_env(source, options)
    fitting = [
        name for name in POLICY_REGISTRY.names() if POLICY_REGISTRY.get(name).misfit(source.spec) is None
    ]
    others = [name for name in POLICY_REGISTRY.names() if name not in fitting]
    lines = [("env", f"{env_id} ({source.title})"), *source.spec.summary(), *report.facts]
    lines.append(
        (
            "policies",
            ", ".join(fitting) + (f"; with env.action_bins also {', '.join(others)}" if others else ""),
        )
    )
    lines += [("warning", warning) for warning in report.warnings]
    print(table(lines if report.faults else [*lines, ("faults", "none found")]), file=results, flush=True)
    if report.faults:
        raise ConfigError(
            "\n".join([f"Found {len(report.faults)} fault(s):", *(f"- {fault}" for fault in report.faults)])
        )
