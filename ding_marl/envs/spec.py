"""What the library knows about an environment. Every size in a model comes from here."""

import fnmatch
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from ding_marl.data.record import Observed
from ding_marl.envs import spaces
from ding_marl.envs.codec import Description, ObservationCodec, leaves
from ding_marl.envs.translator import Group, Translator
from ding_marl.errors import ConfigError, suggest

IMAGE_SIZE = 96


class EnvSpec(Translator):
    """Agents, their groups and spaces, and the global state. `description` is all of it, as JSON."""

    def __init__(self, description: Description) -> None:
        super().__init__(description)
        self.agent_num = len(self.agents)
        self.state = ObservationCodec(description["state"]) if description["state"] else None
        self.turn_based: bool = description["turn_based"]
        self.time_limit: int | None = description["time_limit"]
        # `alive` is the environment's own word, so an agent that is flagged and still alive has respawned.
        self.respawns: bool = description.get("respawns", False)
        self.state_entities: list[Description] = description.get("state_entities", [])
        self.has_entities = bool(self.state_entities) or any(group.entities for group in self.groups)

    @classmethod
    def from_spaces(
        cls,
        observation_spaces: Mapping[Any, Any],
        action_spaces: Mapping[Any, Any],
        state_space: Any = None,
        *,
        masked: bool = False,
        turn_based: bool = False,
        time_limit: int | None = None,
        language: str = "dict",
        action_bins: int | None = None,
        image_size: int = IMAGE_SIZE,
        image_layout: str = "auto",
        max_entities: int = spaces.MAX_ENTITIES,
    ) -> Self:
        """Group the agents by their Gymnasium spaces. With `masked`, discrete groups get action masks."""
        groups: list[Description] = []
        declared_actions = []  # for flat masks, where a Dict's own order is not the sorted one
        names = {_json_name(agent): agent for agent in observation_spaces}
        for name, agent in names.items():
            what = "observation"
            try:
                observation = spaces.describe_observation(
                    observation_spaces[agent], image_size, image_layout, room=max_entities
                )
                what = "action"
                action = spaces.describe_action(action_spaces[agent], action_bins)
            except ValueError as error:
                raise ConfigError(f"The {what} space of agent {agent!r} is not supported: {error}.") from None
            if (
                masked
                and (declared := spaces.describe_action(action_spaces[agent], action_bins, False)) != action
            ):
                declared_actions.append([name, declared])
            for group in groups:
                if (group["observation"], group["action"]) == (observation, action):
                    group["agents"].append(name)
                    break
            else:
                discrete = any(leaf["kind"] == "choice" for _, leaf in leaves(action))
                groups.append(
                    dict(agents=[name], observation=observation, action=action, masked=masked and discrete)
                )
        if not groups:
            raise ConfigError("The environment has no agents. List them in `possible_agents`.")
        spec = cls(
            {
                "language": language,
                "env_agents": list(names),
                "groups": groups,
                "state": None
                if state_space is None
                else spaces.describe_observation(state_space, image_size, image_layout, room=max_entities),
                "masks_in_info": masked,
                "turn_based": turn_based,
                "time_limit": time_limit,
            }
            | ({"declared_actions": declared_actions} if declared_actions else {})
        )
        for member in spec.groups:
            if member.action.width == 0 or (
                member.observation.size == 0 and len(member.observation.parts) == 1
            ):
                raise ConfigError(
                    f"Agent {member.agents[0]!r} has {_spaces_in_words(member)}, one of which holds no "
                    "numbers. Give it at least one, if only a constant."
                )
        return spec

    def changed(self, **fields: Any) -> Self:
        return type(self)(self.description | fields)

    def without_entities(self) -> Self:
        """For a model that reads flat vectors."""
        kept = {key: value for key, value in self.description.items() if "entities" not in key}
        groups = [{key: value for key, value in each.items() if key != "entities"} for each in kept["groups"]]
        return type(self)(kept | {"groups": groups})

    def subteam(self, agents: Sequence[Any]) -> Self:
        """The spec of some of the agents, by name or by pattern. Both are compared as text, as typed."""
        known, wanted = [str(agent) for agent in self.agents], set()
        for name in map(str, agents):
            found = [name] if name in known else [each for each in known if fnmatch.fnmatchcase(each, name)]
            if not found:
                raise ConfigError(
                    f"There is no agent '{name}'.{suggest(name, known)} The agents are {known}."
                )
            wanted.update(found)
        groups = [
            group | {"agents": [agent for agent in group["agents"] if str(agent) in wanted]}
            for group in self.description["groups"]
        ]
        return self.changed(groups=[group for group in groups if group["agents"]])

    def require_agents_of(self, other: "EnvSpec", name: str, other_name: str) -> None:
        """Refuse unless each agent of `other` is here too, with the same spaces."""
        for agent, (number, _, _) in other.places.items():
            if agent not in self.places:
                raise ConfigError(f"{other_name} has an agent {agent!r}, but {name} has only {self.agents}.")
            ours, theirs = self.groups[self.places[agent][0]], other.groups[number]
            if _spaces(ours) != _spaces(theirs):
                same_words = _spaces_in_words(ours) == _spaces_in_words(theirs)
                raise ConfigError(
                    f"Agent {agent!r} has {_spaces_in_words(theirs)} in {other_name}, but "
                    f"{'other bounds or types' if same_words else _spaces_in_words(ours)} in {name}. "
                    "Use an environment with the same spaces."
                )

    def allocate(self, *leading: int) -> Observed:
        """Blank observations, in which every agent is alive and may do anything."""
        return Observed(
            obs=[
                [np.zeros((*leading, g.size, *p.shape), p.dtype) for p in g.observation.parts]
                for g in self.groups
            ],
            mask=[
                np.ones((*leading, g.size, g.action.choices), bool) if g.masked else None for g in self.groups
            ],
            state=[
                np.zeros((*leading, *part.shape), part.dtype)
                for part in (self.state.parts if self.state else ())
            ],
            alive=np.ones((*leading, self.agent_num), bool),
            acts=np.ones((*leading, self.agent_num), bool),
            clock=np.zeros(leading, np.int32),
        )

    def allocate_actions(self, *leading: int) -> list[np.ndarray]:
        return [
            np.zeros((*leading, group.size, group.action.width), group.action.dtype) for group in self.groups
        ]

    def observed_leaves(self) -> list[Description]:
        """Those of every observation, and of the state."""
        codecs = [group.observation for group in self.groups] + ([self.state] if self.state else [])
        return [leaf for codec in codecs for _, leaf in leaves(codec.description)]

    def summary(self) -> list[tuple[str, str]]:
        """Labelled lines for people."""
        lines = [("agents", f"{self.agent_num}" + (", taking turns" if self.turn_based else ""))]
        for group in self.groups:
            names = group.agents if group.size <= 4 else [group.agents[0], "...", group.agents[-1]]
            lines.append(("spaces", f"{', '.join(map(str, names))}: {_spaces_in_words(group)}"))
            lines += [("entities", _sets_in_words(group.entities))] if group.entities else []
        images = [spaces.layout_in_words(leaf) for leaf in self.observed_leaves() if leaf["kind"] == "image"]
        if images:
            lines.append(("images", f"{'; '.join(dict.fromkeys(images))} (env.image_layout)"))
        if self.state_entities:
            return [*lines, ("state", _sets_in_words(self.state_entities))]
        if self.state is None:
            return [*lines, ("state", "none from the environment; using all observations, concatenated")]
        return [*lines, ("state", spaces.summarize(self.state.description))]


def _spaces(group: Group) -> tuple[Description, Description]:
    return group.observation.description, group.action.description


def _spaces_in_words(group: Group) -> str:
    return "observation {}, action {}".format(*map(spaces.summarize, _spaces(group)))


def _sets_in_words(sets: Sequence[Description]) -> str:
    return ", ".join(
        f"{each['name']} {'up to ' * ('present' in each)}{each['count']}x{sum(w for _, w in each['blocks'])}"
        + (f" (picked by actions from {each['actions']})" if "actions" in each else "")
        for each in sets
    )


def _json_name(agent: Any) -> str | int:
    if isinstance(agent, str):
        return str.__str__(agent)
    try:
        return int(operator.index(agent))
    except TypeError:
        raise ConfigError(
            f"The agent id {agent!r} cannot be saved. Name agents with strings or integers."
        ) from None
