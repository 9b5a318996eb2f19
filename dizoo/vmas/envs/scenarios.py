"""VMAS's batched scenarios. VMAS is under the GPL, and is imported only when one of them is made."""

from typing import Any

from ding_marl.errors import ConfigError, import_extra, suggest


def make(task: str, num_envs: int, max_steps: int = 100, **kwargs: Any) -> Any:
    """The arguments are those of `vmas.make_env`, which hands on to the scenario what it does not know."""
    vmas = import_extra("vmas", "vmas")
    tasks = sorted({*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios})
    if task not in tasks:
        raise ConfigError(
            f"Unknown vmas task '{task}'.{suggest(task, tasks)} Choose from: {', '.join(tasks)}."
        )
    return vmas.make_env(task, num_envs=num_envs, max_steps=max_steps, **kwargs)
