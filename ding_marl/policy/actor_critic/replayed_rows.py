"""Running networks on some rows of a replayed batch."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ding_marl.data import Batch, tree
from ding_marl.envs import EnvSpec
from ding_marl.model import TeamInput, TeamNetwork
from ding_marl.model.inputs import GlobalState
from ding_marl.model.maqac import JointCritics
from ding_marl.model.team import team_input
from ding_marl.policy.acting import ActingNetwork
from ding_marl.rl.distributions import join


class Rows(NamedTuple):
    """R rows. Feed-forward networks run on these alone, and recurrent ones on the sequences around them."""

    inputs: TeamInput
    hidden: Tensor  # [B, N, H] the actors' recurrent state before `inputs`
    state: list[Tensor]  # the parts of the global state, for the same rows as `inputs`
    places: Tensor | None  # [R] among the T * B rows of `inputs`; None if they are all of them
    mask: list[Tensor | None]  # per group [R, n, A]
    acts: Tensor  # [R, N]
    all_act: bool

    def joint(self, actions: Sequence[Tensor]) -> Tensor:
        """[R, A] from each group's encoded `actions` [R, n, ...], with zeros for agents that do not act."""
        if not self.all_act:
            acting = self.acts.split([action.shape[1] for action in actions], 1)
            actions = [torch.where(own[..., None], action, 0.0) for own, action in zip(acting, actions)]
        return join([action.flatten(1) for action in actions], -1)

    def outputs(self, actors: TeamNetwork) -> list[Tensor]:
        """Per group [R, n, O]."""
        return pick(actors(self.inputs, self.hidden)[0], self.places)

    def features(self, critics: JointCritics) -> Tensor:
        """[K, R, W]. The collector runs no critic, so a recurrent one starts from zero at the burn-in."""
        return pick(critics.encode(self.state, self.inputs), self.places).transpose(0, 1)

    def only(self, agent: int, spec: EnvSpec) -> Self:
        """As the actor of `agent` takes them: as a team of one."""
        number, member, _ = spec.places[spec.agents[agent]]
        own, within = slice(agent, agent + 1), slice(member, member + 1)
        mask = self.mask[number]
        return self._replace(
            inputs=self.inputs.only(number, member, agent),
            hidden=self.hidden[:, own],
            mask=[None if mask is None else mask[:, within]],
            acts=self.acts[:, own],
        )


def pick(record: tree.Tree, places: Tensor | None) -> tree.Tree:
    """[R, ...] from [T, B, ...]."""
    flat = tree.map_arrays(lambda tensor: tensor.flatten(0, 1), record)
    return flat if places is None else tree.map_arrays(lambda tensor: tensor.index_select(0, places), flat)


def rows_at(
    batch: Batch, sets: Sequence[Tensor], acting: ActingNetwork, state: GlobalState, recurrent: bool
) -> list[Rows]:
    """The `Rows` for each of `sets`, which are equally long and hold places among the batch's T * B."""
    observed, hidden = batch.observed, batch.memory[0]
    if not recurrent:  # each set becomes a row of one small batch
        observed = tree.map_arrays(
            lambda tensor: tensor.unflatten(0, (len(sets), len(sets[0]))),
            pick(observed, torch.cat(list(sets))),
        )
        hidden = hidden.new_zeros(len(sets[0]), *hidden.shape[1:])
    obs = acting.normalize(observed.obs)
    whole = (
        team_input(obs, observed.acts, observed.clock, recurrent, batch.joined() if recurrent else None),
        state(observed, obs),
    )
    choices, all_act = (observed.mask, observed.acts), bool(observed.acts.all())
    if recurrent:
        return [Rows(whole[0], hidden, whole[1], places, *pick(choices, places), all_act) for places in sets]
    parts = [tree.index(whole, slice(row, row + 1)) for row in range(len(sets))]
    return [
        Rows(part[0], hidden, part[1], None, *tree.index(choices, row), all_act)
        for row, part in enumerate(parts)
    ]
