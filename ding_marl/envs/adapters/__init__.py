"""One adapter for each kind of environment API."""

from typing import Any

from ding_marl.envs.adapters.base import Adapter
from ding_marl.envs.adapters.gym_api import GymAdapter, GymTeamAdapter
from ding_marl.envs.adapters.pettingzoo_api import AECAdapter, ParallelAdapter
from ding_marl.envs.adapters.smac_api import SmacAdapter
from ding_marl.errors import ConfigError


def detect(env: Any) -> type[Adapter]:
    """The adapter for `env`, chosen by looking at it."""
    if any(ancestor.__name__ in ("VectorEnv", "VecEnv") for ancestor in type(env).__mro__):
        raise ConfigError(
            "The factory returned a vector environment. Return one copy; the library batches them."
        )
    for adapter in (AECAdapter, ParallelAdapter, SmacAdapter, GymTeamAdapter, GymAdapter):
        if adapter.fits(env):
            return adapter
    raise ConfigError(
        f"The factory returned a {type(env).__name__}, which is not a PettingZoo, Gymnasium, gym or SMAC "
        "environment, nor a BatchedEnv. Return one of those: each has `reset`, `step` and its spaces."
    )
