"""Action masks that the environment gives through a method, as maskable PPO asks."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from ding_marl.envs.adapters.base import Adapter, Tick
from ding_marl.envs.blame import Unusable, call

METHODS = ("action_masks", "action_mask", "get_action_mask", "get_action_masks", "get_avail_actions")


class MaskMethod:
    """The method takes an agent, or else gives the masks of all agents, or of the only one that acts."""

    def __init__(self, adapter: Adapter, name: str) -> None:
        self._name, self._method = name, find_method(adapter, name)
        self._agents = list(adapter.action_spaces)
        self._alone, self._turn_based = adapter.language == "single", adapter.turn_based
        self._end_to_end = False  # one vector has held the masks of several agents
        try:
            inspect.signature(self._method).bind()
            self._takes_agent = False
        except TypeError:
            self._takes_agent = True

    def add_to(self, tick: Tick) -> Tick:
        """`tick`, with the masks in its infos."""
        try:
            masks = self._masks(list(tick.acting)) if tick.acting else {}
        except Exception:
            if tick.done:  # a finished episode need have no legal actions
                return tick
            raise
        added = {agent: {**(tick.infos.get(agent) or {}), "action_mask": masks[agent]} for agent in masks}
        return tick._replace(infos={**tick.infos, **added})

    def _masks(self, acting: list[Any]) -> dict[Any, Any]:
        if self._takes_agent:
            return {agent: call(self._method, agent) for agent in acting}
        masks, count = call(self._method), len(self._agents)
        if self._alone or masks is None:
            return dict.fromkeys(acting, masks)
        if isinstance(masks, Mapping):
            if any(agent in masks for agent in self._agents):
                return {agent: masks.get(agent) for agent in acting}
        elif np.ndim(masks[0]):
            if len(masks) == count:
                return {agent: mask for agent, mask in zip(self._agents, masks) if agent in acting}
        elif (self._end_to_end or len(acting) > 1) and not self._turn_based and len(masks) % count == 0:
            self._end_to_end = True
            return dict(zip(self._agents, np.reshape(masks, (count, -1))))
        if len(acting) == 1:
            return {acting[0]: masks}
        raise Unusable(f"{self._name}() must give a mask for each of the {count} agents, in a list or dict")


def find_method(adapter: Adapter, name: str) -> Any:
    """Through Gymnasium's wrappers, since one in the middle often adds it."""
    layer, seen = adapter.env, set()
    while layer is not None and id(layer) not in seen:
        seen.add(id(layer))
        if callable(method := getattr(layer, name, None)):
            return method
        layer = getattr(layer, "env", None) if layer is not adapter.inner else None
    return None
