"""Agents that hear each other within a step, by attention (Das et al., 2019).

heard_i   sum over j of softmax(q(z_i) . k(z_j)) v(z_j),  over itself and the neighbours that act
output_i  head(z_i + MLP(z_i, heard_i)),  where z is what an agent's own network would give its head
"""

import fnmatch
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ding_marl.errors import ConfigError
from ding_marl.model.layers import MLP
from ding_marl.model.role import Role
from ding_marl.model.sets import attend, split_sets
from ding_marl.model.team import AgentNetworks, TeamInput, TeamNetwork
from ding_marl.rl.distributions import join

Neighbours = str | Mapping[Any, Sequence[Any]] | None
_HEADS = 4


class Talking(TeamNetwork):
    """`agents`, with their heads moved behind a round of messages."""

    resets_agents = True
    graph: Tensor

    def __init__(self, agents: AgentNetworks, role: Role, neighbours: Neighbours) -> None:
        super().__init__()
        if role.spec.turn_based or role.spec.agent_num == 1:
            raise ConfigError(
                "policy.model.communication needs several agents that act at the same step. Remove it."
            )
        networks: Any = agents.networks
        self.agents, self.hidden_size = agents, agents.hidden_size
        self.heads = nn.ModuleList(network.head for network in networks)
        self._pointers = [network.pointer for network in networks]
        width = self._width = networks[0].encoder.output_size
        for network in networks:
            network.head, network.pointer = MLP([width]), network.pointer and _side_by_side
        self._attention_heads = _HEADS if width % _HEADS == 0 else 1
        self.project, self.merge = MLP([width], 3 * width), MLP([2 * width, width], width, norm_type="LN")
        self._sets = [role.inputs[group.span.start].sets for group in role.spec.groups]
        self._seen = _places_of_set(neighbours, role) if isinstance(neighbours, str) else None
        self.register_buffer("graph", _graph(neighbours, role.spec.agents), persistent=False)

    def forward(self, inputs: TeamInput, hidden: Tensor) -> tuple[list[Tensor], Tensor | None]:
        groups, states = self.agents(inputs, hidden)
        z = join([each[..., : self._width] for each in groups], 2)
        itself = torch.eye(z.shape[2], dtype=torch.bool, device=z.device)
        visible = inputs.acts[:, :, None] & (self.graph if self._seen is None else self._in_sight(inputs))
        heard = attend(*self.project(z).chunk(3, -1), visible | itself, self._attention_heads)  # type: ignore[call-arg]
        z = z + self.merge(torch.cat([z, heard], -1))
        outputs: list[list[Tensor]] = [[] for _ in groups]
        for head, pointer, served in zip(self.heads, self._pointers, self.agents.slices):
            output = head(z[:, :, served.span])
            if pointer is not None:
                output = pointer(output, groups[served.group][:, :, served.members, self._width :])
            outputs[served.group].append(output)
        return [join(group, 2) for group in outputs], states

    def _in_sight(self, inputs: TeamInput) -> Tensor:
        """[T, B, N, N] from a set that lists the team in its order, with or without the agent itself."""
        flags = [
            split_sets(parts[0], sets)[0][place][..., -1] > 0
            for parts, sets, place in zip(inputs.obs, self._sets, self._seen or ())
        ]
        seen, count = join(flags, 2), inputs.acts.shape[2]
        if seen.shape[-1] == count:
            return seen
        places = torch.arange(count, device=seen.device)
        rows = (places - (places > places[:, None]).long()).clamp(max=count - 2)
        return seen.gather(-1, rows.expand(*seen.shape[:2], -1, -1))


def _side_by_side(output: Tensor, kept: Tensor) -> Tensor:
    return torch.cat([output, kept], -1)


def _places_of_set(name: str, role: Role) -> list[int]:
    count, places, counts = role.spec.agent_num, [], set()
    for group in role.spec.groups:
        sets = role.inputs[group.span.start].sets
        names = [each.name for each in sets]
        if name not in names:
            raise ConfigError(
                f"policy.model.neighbours is '{name}', but agent {group.agents[0]!r} reads the sets {names}. "
                "Name one that lists the team, with policy.entities.use=true; or list the neighbours."
            )
        places.append(names.index(name))
        counts.add(sets[places[-1]].count)
    if counts not in ({count}, {count - 1}):
        raise ConfigError(
            f"policy.model.neighbours is '{name}', which has {max(counts)} rows. Name a set with a row for "
            f"each of the {count} agents, or for each of the {count - 1} others."
        )
    return places


def _graph(neighbours: Neighbours, agents: Sequence[Any]) -> Tensor:
    """[N, N] whether the agent of a row hears that of a column."""
    graph = torch.full((len(agents), len(agents)), not isinstance(neighbours, Mapping))
    names = [str(agent) for agent in agents]

    def matching(pattern: Any) -> list[int]:
        found = [k for k, name in enumerate(names) if fnmatch.fnmatchcase(name, str(pattern))]
        if not (found := [names.index(str(pattern))] if str(pattern) in names else found):
            raise ConfigError(f"policy.model.neighbours names '{pattern}', but the team is {names}.")
        return found

    for hearer, speakers in neighbours.items() if isinstance(neighbours, Mapping) else ():
        for row in matching(hearer):
            graph[row, [column for speaker in speakers for column in matching(speaker)]] = True
    return graph
