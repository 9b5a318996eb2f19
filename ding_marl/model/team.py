"""Networks for a whole team at once. This is the form in which policies call every model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ding_marl.data import tree
from ding_marl.errors import ConfigError
from ding_marl.model.auxiliary import set_aside_losses
from ding_marl.model.network import Network
from ding_marl.rl.distributions import join


class TeamInput(NamedTuple):
    obs: list[list[Tensor]]  # per group, normalised: the vector [T, B, n, D], then images [T, B, n, C, H, W]
    acts: Tensor  # [T, B, N]
    reset: Tensor | None  # [T, B] zero the recurrent state before this step; None if never
    hold: Tensor | None  # [T, B, N] leave this agent's recurrent state as it was; None if never
    joined: Tensor | None = None  # [T, B, N] zero this agent's state before this step; None if never

    def restarts(self, span: slice) -> Tensor | None:
        """[T, B, n or 1] `reset` and `joined` together, for the agents of `span`."""
        reset = None if self.reset is None else self.reset[..., None]
        if self.joined is None:
            return reset
        return self.joined[:, :, span] if reset is None else self.joined[:, :, span] | reset


class TeamNetwork(nn.Module):
    """Subclass this for a model that sees the whole team, or that keeps a recurrent state of its own."""

    hidden_size = 0
    reads_joined = False  # otherwise a sequence is cut where an agent joins

    def forward(self, inputs: TeamInput, hidden: Tensor) -> tuple[list[Tensor], Tensor | None]:
        """From the state `hidden` [B, N, hidden_size], give an output [T, B, n, O] for each group and
        the state after each step [T, B, N, hidden_size], or None for a feed-forward model.
        """
        raise NotImplementedError

    def __call__(self, inputs: TeamInput, hidden: Tensor) -> tuple[list[Tensor], Tensor | None]:
        if inputs.joined is None or self.reads_joined or not self.hidden_size:
            return set_aside_losses(self, super().__call__(inputs, hidden))
        starts = sorted({0, *inputs.joined.flatten(1).any(1).nonzero()[:, 0].tolist()})
        pieces: list[Any] = []
        for start, end in zip(starts, [*starts[1:], None]):
            piece = tree.index(inputs._replace(joined=None), slice(start, end))
            pieces.append(self(piece, hidden.masked_fill(inputs.joined[start, ..., None], 0)))
            hidden = pieces[-1][1][-1]
        return tree.map_arrays(lambda *parts: torch.cat(parts), *pieces)


class AutoregressiveNetwork(TeamNetwork):
    """A team whose agents choose one after another within a step, each knowing the earlier choices."""

    def forward(self, inputs: TeamInput, hidden: Tensor) -> tuple[list[Tensor], Tensor | None]:
        raise ConfigError("Its agents choose one after another, which only policy.type=mat can train.")

    def choose_in_order(
        self, inputs: TeamInput, hidden: Tensor, choose: Callable[[int, Tensor], Tensor]
    ) -> Tensor | None:
        """For each agent in the team's order, call `choose` with its place and its output [T, B, 1, O],
        and go on from the action [T, B, 1, K] that comes back. Gives the states, as `forward` would.
        """
        raise NotImplementedError


class ActorCritic(nn.Module):
    """Pairs an actor of your own with a critic of your own."""

    def __init__(self, actor: nn.Module, critic: nn.Module) -> None:
        super().__init__()
        self.actor, self.critic = actor, critic


class Seat(NamedTuple):
    """The agents that one network serves."""

    group: int
    members: slice  # within the group
    span: slice  # within the team
    with_id: bool = False  # append a one-hot of the member, so that a shared network can tell them apart


class SeatedNetworks(TeamNetwork):
    """A network for each seat. Seats are in the team's order."""

    reads_joined = True

    def __init__(self, networks: Sequence[Network], seats: Sequence[Seat]) -> None:
        super().__init__()
        self.networks, self.seats = nn.ModuleList(networks), list(seats)
        self.hidden_size = max(network.hidden_size for network in networks)
        self.fused: Any = None

    def forward(self, inputs: TeamInput, hidden: Tensor) -> tuple[list[Tensor], Tensor | None]:
        if self.fused is not None and (result := self.fused(inputs, hidden)) is not None:
            return result
        outputs: list[list[Tensor]] = [[] for _ in inputs.obs]
        states = []
        for network, seat in zip(self.networks, self.seats):
            reset = inputs.restarts(seat.span)
            hold = None if inputs.hold is None else inputs.hold[:, :, seat.span]
            output, state = network(seat_parts(inputs, seat), _narrow(hidden, 1, seat.span), reset, hold)
            outputs[seat.group].append(output)
            states.append(state.detach())
        return [join(group, 2) for group in outputs], join(states, 2) if self.hidden_size else None

    def only(self, agent: int) -> "SeatedNetworks":
        """One agent's own network, as a team of one."""
        return SeatedNetworks([self.networks[agent]], [Seat(0, slice(0, 1), slice(0, 1))])  # type: ignore[list-item]


def acting_or_all(acts: Tensor) -> Tensor:
    """[..., N] the agents that stand for the team's value: all of them on another side's move."""
    return acts | ~acts.any(-1, keepdim=True)


def separate_actors(team: TeamNetwork, algorithm: str) -> list[SeatedNetworks]:
    """Each agent's network as a team of one, for an algorithm in which no step may move another agent."""
    if not isinstance(team, SeatedNetworks) or sum(
        len(list(each.parameters())) for each in team.networks
    ) != len(list(team.parameters())):
        raise ConfigError(
            f"{algorithm} needs separate parameters for each agent. Give it a ModuleList of separate "
            "modules, or one plain module to copy; or use mappo or masac."
        )
    return [team.only(agent) for agent in range(len(team.networks))]


def seat_parts(inputs: TeamInput, seat: Seat) -> list[Tensor]:
    vector, *images = (_narrow(part, 2, seat.members) for part in inputs.obs[seat.group])
    if seat.with_id:
        ids = torch.eye(vector.shape[2], device=vector.device).expand(*vector.shape[:3], -1)
        vector = torch.cat([vector, ids], -1)
    return [vector, *images]


def _narrow(tensor: Tensor, axis: int, span: slice) -> Tensor:
    size = span.stop - span.start
    return tensor if size == tensor.shape[axis] else tensor.narrow(axis, span.start, size)
