"""The pairs of observations that curiosity may look at. None spans a reset or includes an absent agent."""

from typing import NamedTuple

import torch
from torch import Tensor

from ding_marl.data import Batch, Observed, tree
from ding_marl.envs import EnvSpec
from ding_marl.envs.codec import Part
from ding_marl.model.shapes import OutputShape
from ding_marl.rl.distributions import join


class Transitions(NamedTuple):
    """R of them."""

    obs: list[Tensor]
    actions: list[Tensor]  # [R, K] for each agent that moves what is watched
    acted: Tensor  # [R, agents]
    next_obs: list[Tensor]


class AgentScope:
    """One group's agents, each from one of its decisions to what it sees at the next, or at the end."""

    def __init__(self, spec: EnvSpec, number: int) -> None:
        self._number, group = number, spec.groups[number]
        self.span = group.span
        self.parts = group.observation.parts
        self.actions = [OutputShape(group.action.branches, group.action.continuous)]

    def transitions(self, batch: Batch, following: Observed) -> tuple[Transitions, Tensor]:
        """The transitions, and where they are: [T, B, n]."""
        steps, span = batch.steps, self.span
        valid = steps.valid[..., None]
        # An agent that dies while others go on, or are cut short, is absent from what follows.
        ends = steps.truncated[..., span] | (steps.terminated[..., span] & steps.team_terminated[..., None])
        sees = (following.acts[..., span] & ~steps.terminated[..., span] | ends) & valid
        stops = sees | steps.terminated[..., span] | steps.done[..., None]
        time = torch.arange(len(sees), device=sees.device)[:, None, None]
        until = torch.where(stops, time, len(sees) - 1).flip(0).cummin(0).values.flip(0)
        where = batch.observed.acts[:-1, :, span] & valid & sees.gather(0, until)
        t, copy, member = where.nonzero(as_tuple=True)
        obs, action = tree.index(
            (batch.observed.obs[self._number], steps.action[self._number]), (t, copy, member)
        )
        next_obs = tree.index(following.obs[self._number], (until[t, copy, member], copy, member))
        return Transitions(obs, [action], torch.ones_like(t, dtype=torch.bool)[:, None], next_obs), where


class TeamScope:
    """The global state under the joint action, or all observations if the environment has no state."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self.span = slice(0, spec.agent_num)
        self.actions = [
            OutputShape(g.action.branches, g.action.continuous) for g in spec.groups for _ in g.agents
        ]
        if spec.state is not None:
            self.parts = spec.state.parts
        else:
            vector = Part((sum(g.size * g.observation.size for g in spec.groups),), "float32")
            images = [
                Part((g.size * p.shape[0], *p.shape[1:]), p.dtype)
                for g in spec.groups
                for p in g.observation.parts[1:]
            ]
            self.parts = [vector, *images]

    def transitions(self, batch: Batch, following: Observed) -> tuple[Transitions, Tensor]:
        """The transitions, and where they are: [T, B, 1]."""
        valid = batch.steps.valid
        before = tree.index(batch.observed, slice(-1))
        actions = [action for group in batch.steps.action for action in group[valid].unbind(1)]
        return Transitions(
            self._state(before, valid), actions, before.acts[valid], self._state(following, valid)
        ), valid[..., None]

    def _state(self, observed: Observed, valid: Tensor) -> list[Tensor]:
        if self._spec.state is not None:
            return tree.index(observed.state, valid)
        # absent agents' are zero
        groups = [[part[valid].flatten(1, 2) for part in parts] for parts in observed.obs]
        return [join([parts[0] for parts in groups], -1), *(image for parts in groups for image in parts[1:])]
