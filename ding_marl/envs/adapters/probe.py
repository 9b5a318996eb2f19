"""Telling a team from a single agent, where Gymnasium's spaces could describe either."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from ding_marl.envs.adapters.base import Adapter, Tick
from ding_marl.envs.adapters.dict_api import DictAdapter
from ding_marl.envs.adapters.gym_api import step_gym
from ding_marl.envs.adapters.stacked_api import StackedAdapter, repeats, rows
from ding_marl.envs.seeding import global_streams_kept
from ding_marl.envs.spaces import children, kind_of


def probe_team(adapter: Adapter, first: Tick) -> type[Adapter] | None:
    """The adapter for a team, or None for one agent. May step the environment once."""
    seen, chosen = adapter.env.observation_space, adapter.env.action_space
    observation = first.observations["agent"]
    team: type[Adapter]
    if isinstance(observation, Mapping) and observation:
        team, name, keys = DictAdapter, "rllib", _keys(seen)
        if not keys or (keys.isdisjoint(observation) and _are_dicts(observation)):
            return team  # the spaces are one agent's
        if not _keys(chosen) or not _keys(chosen) <= keys:
            return None
        if set(observation) < keys:  # only those that act are observed
            return team
        count = len(_keys(chosen))
    elif repeats(seen, observation):
        return StackedAdapter
    else:
        team, name = StackedAdapter, "gymnasium_stacked"
        count = len(seen) if kind_of(seen) == "Tuple" else seen.shape[0] if len(seen.shape or ()) > 1 else 0
        declared = any(adapter.find(each) == count for each in ("n_agents", "num_agents"))
        if count < 2 or not (len(rows(chosen)) == count or (declared and kind_of(chosen) == "Discrete")):
            return None
    if _answers_by_agent(adapter, count):
        return team
    if count > 1:
        adapter.notes.say(
            "one agent",
            f"The spaces could be those of {count} agents, but rewards and flags are not by agent, so this "
            f"is read as one agent. Set env.type={name} for a team, or env.type=gymnasium to keep this.",
        )
    return None


def _keys(space: Any) -> set[Any]:
    return set(children(space)) if kind_of(space) == "Dict" else set()


def _are_dicts(observations: Mapping) -> bool:
    return all(isinstance(value, Mapping) for value in observations.values())


def _answers_by_agent(adapter: Adapter, count: int) -> bool:
    """Whether a step's reward or flags are one for each agent."""
    space = copy.deepcopy(adapter.env.action_space)  # sampling would advance the environment's own
    space.seed(0)
    action = np.full(count, space.sample()) if kind_of(space) == "Discrete" else space.sample()
    with global_streams_kept():
        try:
            _, *answers, _ = step_gym(adapter.env, action)
        except Exception:  # the action may be illegal; a real fault shows again in the first true step
            return False
    return any(isinstance(each, Mapping) or np.size(each) == count > 1 for each in answers)
