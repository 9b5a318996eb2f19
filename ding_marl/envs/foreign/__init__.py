"""Environments that run in another interpreter, `env_manager.python`. Each copy is a process there."""

from typing import Any

import numpy as np

from ding_marl.config.sent_files import relocated
from ding_marl.envs import natives
from ding_marl.envs.foreign.proxy import Link
from ding_marl.errors import ConfigError


def make(python: str, source: str, name: str, is_id: bool, /, **kwargs: Any) -> Any:
    """`name` is a factory in the module or file `source`, or else an id that importing it registers."""
    link = Link(python)
    try:
        # The seed is for an environment that draws from the global generators, so that a run still repeats.
        env = link.ask("make", relocated(source), name, is_id, kwargs, int(np.random.randint(2**31)))
        if natives.detect(env) is not None:
            raise ConfigError(
                "A batched environment cannot run in env_manager.python. Let the factory return one copy."
            )
    except ImportError as error:
        link.close()
        raise ConfigError(
            f"The interpreter '{python}' could not import the environment: {error}\nInstall NumPy and the "
            "simulator there, and import nothing else in the factory's file."
        ) from None
    except BaseException:
        link.close()
        raise
    return env
