"""mobile-env's cellular network: each moving user is an agent, which connects to and leaves base stations."""

from typing import Any

import gymnasium
import numpy as np

from ding_marl.errors import ConfigError, import_extra, suggest

SIZES = ("small", "medium", "large")


class _Seeded(gymnasium.Wrapper):
    """mobile-env ignores the seed of a reset, so two actors would never meet the same episode."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self.get_wrapper_attr("movement").rng = np.random.default_rng(seed)
        return self.env.reset(seed=seed, options=options)


def make(task: str, render_mode: str | None = None, **config: Any) -> gymnasium.Env:
    """`config` is laid over mobile-env's own."""
    if task not in SIZES:
        raise ConfigError(
            f"Unknown wireless task '{task}'.{suggest(task, SIZES)} Choose from: {', '.join(SIZES)}."
        )
    scenario = getattr(import_extra(f"mobile_env.scenarios.{task}", "wireless"), f"MCom{task.title()}")
    known = scenario.default_config()
    for key in config:
        if key not in known:  # mobile-env would pass over it in silence
            raise ConfigError(
                f"mobile-env has no setting '{key}'.{suggest(key, known)} Choose env.kwargs from: "
                f"{', '.join(known)}."
            )
    handler = import_extra("mobile_env.handlers.multi_agent", "wireless").MComMAHandler
    return _Seeded(scenario(config={"handler": handler} | config, render_mode=render_mode))
