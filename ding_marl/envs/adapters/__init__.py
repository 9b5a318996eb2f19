"""One adapter for each kind of environment API."""

from typing import Any

from ding_marl.envs.adapters import stacked_api as stacked_api
from ding_marl.envs.adapters.base import Adapter
from ding_marl.envs.adapters.dict_api import DictAdapter
from ding_marl.envs.adapters.gym_api import GymAdapter, GymTeamAdapter
from ding_marl.envs.adapters.pettingzoo_api import AECAdapter, ParallelAdapter, RoundAdapter
from ding_marl.envs.adapters.smac_api import SmacAdapter
from ding_marl.errors import ConfigError


def detect(env: Any) -> type[Adapter]:
    """The adapter for `env`, chosen by looking at it. What looks like one agent may yet prove a team."""
    if any(ancestor.__name__ == "VecEnv" for ancestor in type(env).__mro__):
        raise ConfigError(
            "The factory returned a Stable-Baselines vector environment. Return one copy; the library "
            "batches them."
        )
    for adapter in (RoundAdapter, AECAdapter, ParallelAdapter, SmacAdapter):
        if adapter.fits(env):
            return adapter
    if DictAdapter.is_certain(env):
        return DictAdapter
    for plain in (GymTeamAdapter, GymAdapter):
        if plain.fits(env):
            return plain
    raise ConfigError(
        f"The factory returned a {type(env).__name__}, which is not a PettingZoo, Gymnasium, gym or SMAC "
        "environment, nor a BatchedEnv. Return one of those: each has `reset`, `step` and its spaces."
    )


def named(adapter: type[Adapter], env: Any) -> Adapter:
    """`env` under the API that `env.type` names."""
    if adapter is ParallelAdapter and RoundAdapter.fits(env):
        rounds = RoundAdapter(env)
        rounds.rounds_to_watch = 0  # the user has chosen
        return rounds
    return adapter(env)
