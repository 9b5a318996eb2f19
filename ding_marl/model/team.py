"""Networks for a whole team at once. This is the form in which policies call every model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ding_marl.data import tree
from ding_marl.envs import Group
from ding_marl.errors import ConfigError
from ding_marl.model.auxiliary import set_aside_losses
from ding_marl.model.layers import Network
from ding_marl.rl.distributions import join, one_hot


class TeamInput(NamedTuple):
    obs: list[list[Tensor]]  # per group, normalised: the vector [T, B, n, D], then images [T, B, n, C, H, W]
    acts: Tensor  # [T, B, N]
    reset: Tensor | None  # [T, B] zero the recurrent state before this step; None if never
    hold: Tensor | None  # [T, B, N] leave this agent's recurrent state as it was; None if never

    # Where an agent joins in mid-episode, `reset` is [T, B, N] on its way to a network that `resets_agents`.
    def reset_of(self, span: slice) -> Tensor | None:
        """[T, B, n or 1] for the agents of `span`."""
        if self.reset is None:
            return None
        return self.reset[..., None] if self.reset.ndim == 2 else self.reset[:, :, span]

    def only(self, group: int, member: int, agent: int) -> "TeamInput":
        """As that agent's own network takes them: as a team of one."""
        obs, own = [part[:, :, member : member + 1] for part in self.obs[group]], slice(agent, agent + 1)
        hold = None if self.hold is None else self.hold[:, :, own]
        return TeamInput([obs], self.acts[:, :, own], self.reset_of(own), hold)


class CriticInput(NamedTuple):
    """What a TeamNetwork is given as a critic: all that it would get as an actor, and more."""

    obs: list[list[Tensor]]
    acts: Tensor
    reset: Tensor | None
    hold: Tensor | None
    state: list[Tensor]  # the global state, normalised: the vector [T, B, 1, S], then images
    action: Tensor | None  # [T, B, A] as `joint_action` gives it; None for a critic of the state


class TeamNetwork(nn.Module):
    """Subclass this for a model that sees the whole team, or that keeps a recurrent state of its own."""

    hidden_size = 0
    resets_agents = False  # otherwise a sequence is cut where an agent joins

    def forward(self, inputs: TeamInput, hidden: Tensor) -> tuple[list[Tensor], Tensor | None]:
        """From the state `hidden` [B, N, hidden_size], give an output [T, B, n, O] for each group and
        the state after each step [T, B, N, hidden_size], or None for a feed-forward model.
        """
        raise NotImplementedError

    def __call__(self, inputs: TeamInput | CriticInput, hidden: Tensor) -> tuple[list[Tensor], Tensor | None]:
        reset = inputs.reset
        if reset is None or reset.ndim == 2 or self.resets_agents:
            return set_aside_losses(self, super().__call__(inputs, hidden))
        inputs = inputs._replace(reset=reset.all(-1))
        starts = sorted({0, *(reset.any(-1) & ~reset.all(-1)).any(1).nonzero()[:, 0].tolist()})
        pieces: list[Any] = []
        for start, end in zip(starts, [*starts[1:], None]):
            pieces.append(
                self(tree.index(inputs, slice(start, end)), hidden.masked_fill(reset[start, ..., None], 0))
            )
            hidden = hidden if pieces[-1][1] is None else pieces[-1][1][-1]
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
    """Pairs an actor of your own with a critic of your own. None in place of either keeps the config's."""

    def __init__(self, actor: Any, critic: Any) -> None:
        super().__init__()
        self.actor, self.critic = actor, critic


class AgentSlice(NamedTuple):
    """The agents that one network serves."""

    group: int
    members: slice  # within the group
    span: slice  # within the team
    with_id: bool = False  # append a one-hot of the member, so that a shared network can tell them apart

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start


class AgentNetworks(TeamNetwork):
    """A network for each slice of the team, in the team's order."""

    resets_agents = True

    def __init__(self, networks: Sequence[Network], slices: Sequence[AgentSlice]) -> None:
        super().__init__()
        self.networks, self.slices = nn.ModuleList(networks), list(slices)
        self.hidden_size = max(network.hidden_size for network in networks)
        self.fused: Any = None
        self.singles: list[AgentNetworks] = []  # of `separate_actors`; a plain list, so not saved again

    def forward(self, inputs: TeamInput, hidden: Tensor) -> tuple[list[Tensor], Tensor | None]:
        if self.fused is not None and (result := self.fused(inputs, hidden)) is not None:
            return result
        outputs: list[list[Tensor]] = [[] for _ in inputs.obs]
        states = []
        for network, served in zip(self.networks, self.slices):
            reset = inputs.reset_of(served.span)
            hold = None if inputs.hold is None else inputs.hold[:, :, served.span]
            output, state = network(inputs_of(inputs, served), _narrow(hidden, 1, served.span), reset, hold)
            outputs[served.group].append(output)
            states.append(state.detach())
        return [join(group, 2) for group in outputs], join(states, 2) if self.hidden_size else None


def acting_or_all(acts: Tensor) -> Tensor:
    """[..., N] the agents that stand for the team's value: all of them on another side's move."""
    return acts | ~acts.any(-1, keepdim=True)


def mean_over_acting(values: Tensor, acts: Tensor) -> Tensor:
    """[..., 1] the team's value, from each agent's estimate of it [..., N]."""
    counted = acting_or_all(acts)
    return torch.where(counted, values, 0.0).sum(-1, keepdim=True) / counted.sum(-1, keepdim=True)


def joint_action(groups: Sequence[Group], actions: Sequence[Tensor], acts: Tensor) -> Tensor:
    """[T, B, joint_action_size] every agent's action one-hot, or zeros if it does not act."""
    hot = [
        one_hot(a, group.action.branches) * acts[:, :, group.span, None] for group, a in zip(groups, actions)
    ]
    return join([each.flatten(2) for each in hot], 2)


def joint_action_size(groups: Sequence[Group]) -> int:
    return sum(group.size * (group.action.choices + group.action.continuous) for group in groups)


def team_input(
    obs: list[list[Tensor]], acts: Tensor, clock: Tensor, recurrent: int, joined: Tensor | None = None
) -> TeamInput:
    """For steps [T, B] whose episodes begin where `clock` is 0. `joined` is as `Batch.joined` gives it."""
    if not recurrent:
        return TeamInput(obs, acts, None, None)
    reset = clock == 0 if joined is None else (clock == 0)[..., None] | joined
    return TeamInput(obs, acts, reset, None if acts.all() else ~acts)


def separate_actors(team: TeamNetwork, algorithm: str) -> list[AgentNetworks]:
    """Each agent's network as a team of one, for an algorithm in which no step may move another agent."""
    if not isinstance(team, AgentNetworks) or sum(
        len(list(each.parameters())) for each in team.networks
    ) != len(list(team.parameters())):
        raise ConfigError(
            f"{algorithm} needs separate parameters for each agent. Give it a ModuleList of separate "
            "modules, or one plain module to copy; or use mappo or masac. With "
            "policy.model.communication, use mappo."
        )
    alone = [AgentSlice(0, slice(0, 1), slice(0, 1))]
    team.singles = [AgentNetworks([network], alone) for network in team.networks]  # type: ignore[list-item]
    return team.singles


def inputs_of(inputs: TeamInput, served: AgentSlice) -> list[Tensor]:
    vector, *images = (_narrow(part, 2, served.members) for part in inputs.obs[served.group])
    if served.with_id:
        ids = torch.eye(vector.shape[2], device=vector.device).expand(*vector.shape[:3], -1)
        vector = torch.cat([vector, ids], -1)
    return [vector, *images]


def _narrow(tensor: Tensor, axis: int, span: slice) -> Tensor:
    size = span.stop - span.start
    return tensor if size == tensor.shape[axis] else tensor.narrow(axis, span.start, size)
