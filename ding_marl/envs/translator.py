"""Between a whole team's observations and actions, as its environment writes them, and arrays.

Like the codecs, this file needs NumPy alone and is shipped with every exported team.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ding_marl.envs.codec import ActionCodec, Description, ObservationCodec
from ding_marl.envs.masks import MaskReader, infos_by_agent, masks_by_agent


class Group:
    """Agents with equal spaces. They are `span` of the team's agent axis."""

    def __init__(self, description: Description, start: int) -> None:
        self.agents: list[Any] = description["agents"]
        self.observation = ObservationCodec(description["observation"])
        self.action = ActionCodec(description["action"])
        self.masked: bool = description["masked"]
        self.entities: list[Description] = description.get("entities", [])  # the sets in an observation
        self.size = len(self.agents)
        self.span = slice(start, start + self.size)


class Translator:
    """`language` is how the environment writes a value for each agent: "dict", "tuple" or "single"."""

    def __init__(self, description: Description) -> None:
        self.description = description
        self.language: str = description["language"]
        self.groups: list[Group] = []
        self.agents: list[Any] = []
        for group in description["groups"]:
            self.groups.append(Group(group, len(self.agents)))
            self.agents += group["agents"]
        # For each agent: its group's number, its place in the group, and its place in the team.
        self.places = {
            agent: (number, member, group.span.start + member)
            for number, group in enumerate(self.groups)
            for member, agent in enumerate(group.agents)
        }
        declared = dict(description.get("declared_actions", ()))
        self.mask_readers = {
            agent: MaskReader(group.observation, group.action, declared.get(agent))
            for group in self.groups
            if group.masked
            for agent in group.agents
        }
        self._env_agents = set(description["env_agents"])

    def by_agent(self, values: Any, what: str) -> Mapping:
        """`values` in the environment's language, as a mapping."""
        if self.language == "single":
            return {self.agents[0]: values}
        if self.language == "dict":
            if not isinstance(values, Mapping):
                raise ValueError(f"Expected {what} as a dict by agent, got a {type(values).__name__}")
            return values
        count = len(self.description["env_agents"])
        if isinstance(values, Mapping) or not hasattr(values, "__len__") or len(values) != count:
            raise ValueError(f"Expected {what} as a tuple of {count}, one for each agent")
        return dict(enumerate(values))

    def in_language(self, values: Mapping) -> Any:
        """The inverse of `by_agent`. In a tuple, an agent that is not in `values` gets None."""
        if self.language == "single":
            return values[self.agents[0]]
        if self.language == "dict":
            return dict(values)
        return tuple(values.get(agent) for agent in self.description["env_agents"])

    def encode(self, observations: Any, infos: Any) -> tuple[list[list[np.ndarray]], list[Any], np.ndarray]:
        """Per group the parts [1, n, ...] and the mask [1, n, A] or None, and who acts [1, N]."""
        observations, infos = self.by_agent(observations, "observations"), self._infos_by_agent(infos)
        obs = [
            [np.zeros((1, g.size, *part.shape), part.dtype) for part in g.observation.parts]
            for g in self.groups
        ]
        masks: list[Any] = [
            np.ones((1, g.size, g.action.choices), bool) if g.masked else None for g in self.groups
        ]
        acts = np.zeros((1, len(self.agents)), bool)
        given = [agent for agent in self.agents if agent in observations]
        if not given and not any(agent in observations for agent in self.description["env_agents"]):
            raise ValueError(
                f"There is no observation for any of {self.agents}; got keys {list(observations)}"
            )
        if unknown := [key for key in observations if key not in self._env_agents and str(key)[:2] != "__"]:
            warnings.warn(
                f"This team does not know {', '.join(map(repr, unknown))}, and gives no action for that. "
                f"Its agents are {self.agents}.",
                stacklevel=3,
            )
        for agent in given:
            number, member, place = self.places[agent]
            group, info = self.groups[number], infos.get(agent) or {}
            try:
                group.observation.encode(observations[agent], [part[0, member] for part in obs[number]])
                if not all(np.isfinite(part[0, member]).all() for part in obs[number]):
                    raise ValueError("observation is not finite")
                if group.masked:
                    reader, mask = self.mask_readers[agent], masks[number][0, member]
                    if not reader.read(observations[agent], info, mask, lambda *_: None):
                        self._warn_of_no_mask(infos)
            except ValueError as error:
                raise ValueError(f"Agent {agent!r}: {error}") from None
            # PettingZoo's dicts also hold agents that wait or have just left; nothing is legal for those.
            can_choose = not group.masked or group.action.has_choice(masks[number][0, member])
            acts[0, place] = can_choose and info.get("active_agent", agent) == agent
            if not can_choose and (self.language != "dict" or len(observations) == 1):
                raise ValueError(f"Agent {agent!r} must act, but its action_mask allows nothing")
        return obs, masks, acts

    def decode(self, actions: Sequence[np.ndarray], acts: np.ndarray) -> Any:
        """The actions [1, n, K] of the agents that act, in the environment's language."""
        chosen = {
            agent: self.groups[number].action.decode(actions[number][0, member])
            for agent, (number, member, place) in self.places.items()
            if acts[0, place]
        }
        if self.description.get("stacks_actions") and len(chosen) == len(self._env_agents):
            return np.array(self.in_language(chosen))
        return self.in_language(chosen)

    def places_of(self, agents: Sequence[Any]) -> list[int]:
        for agent in agents:
            if agent not in self.places:
                raise ValueError(f"This team has no agent {agent!r}. Its agents are {self.agents}")
        return [self.places[agent][2] for agent in agents]

    def _warn_of_no_mask(self, infos: Mapping) -> None:
        if method := self.description.get("mask_method"):
            warnings.warn(
                f"This team was trained with action masks from the environment's {method}(). Pass them to "
                "act() in `infos`, under 'action_mask'.",
                stacklevel=4,
            )
        elif self.description["masks_in_info"] and not infos:
            warnings.warn(
                "This team was trained with action masks from `infos`. Pass them to act().", stacklevel=4
            )

    def _infos_by_agent(self, infos: Any) -> Mapping:
        if infos is None:
            return {}
        if self.language == "tuple" and isinstance(infos, Mapping):  # one info for the whole team
            return masks_by_agent(infos, self.description["env_agents"])
        infos = self.by_agent(infos, "infos")
        return infos_by_agent(infos, self.description["env_agents"]) if self.language == "dict" else infos
