"""An ensemble of probabilistic one-step models (Chua et al., 2018), shared by like agents.

    dynamics  p(an agent's next observation, mask and termination | all observations and actions, the state)
    outcome   its reward, from the same actions and what they led to

An agent's inputs begin with its own, so that what one learns holds for the others.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ding_marl.config import option
from ding_marl.envs import Group
from ding_marl.model.options import Sizes
from ding_marl.registry import WORLD_MODEL_REGISTRY
from ding_marl.rl.distributions import one_hot
from ding_marl.rl.normalizers import Standardizer
from ding_marl.world_model.base import Move, Prediction, RealSteps, WorldModel, WorldModelOptions
from ding_marl.world_model.features import Features
from ding_marl.world_model.layout import Layout
from ding_marl.world_model.networks import AgentNetwork, EntitySet

_MOST_INPUTS = 256  # beyond which an agent reads each group's mean, in place of every other agent
_RARE_END = -4.0  # the first guess at the logit of terminating


class EnsembleOptions(WorldModelOptions):
    ensemble_size: int = option(3, "Members, whose disagreement ends a rollout.", ge=2)
    hidden_size_list: Sizes = option([128, 128], "Widths of each network's hidden layers.", min_length=1)
    lasso_weight: float = option(3e-4, "Of an L1 penalty on the first layer that predicts rewards.", ge=0)


@WORLD_MODEL_REGISTRY.register("ensemble")
class Ensemble(WorldModel):
    """Predicts the team's next observations, state, masks, rewards and ends, with their noise."""

    Options = EnsembleOptions
    options: EnsembleOptions
    any_ended: Tensor

    def __init__(self, layout: Layout, options: EnsembleOptions) -> None:
        super().__init__(layout, options)
        spec, blocks = layout.spec, layout.blocks
        self.features, self.clock = Features(layout), Standardizer((1,))
        self.rewards: Any = nn.ModuleList(Standardizer((1,), limit=None) for _ in spec.groups)
        self.register_buffer("any_ended", torch.tensor(False))

        # The table that `_table` makes: each group's agents and then their mean, the state, and the clock.
        rows, means, end = list[np.ndarray](), list[np.ndarray](), 0
        for group, block in zip(spec.groups, blocks):
            width = block.shape[1] + group.action.choices + group.action.continuous + 1
            *own, mean = np.arange(end, end := end + (group.size + 1) * width).reshape(-1, width)
            rows, means = rows + own, [*means, mean]
        shared = np.arange(end, end := end + blocks[-1].size + 1)
        is_small = sum(map(len, rows)) <= _MOST_INPUTS
        inputs = [
            np.concatenate([row, *(rows[:place] + rows[place + 1 :] if is_small else means), shared])
            for place, row in enumerate(rows)
        ]

        def network(places: np.ndarray, outputs: int, sets: list[EntitySet], predicts: bool) -> AgentNetwork:
            return AgentNetwork(
                options.ensemble_size, places, options.hidden_size_list, outputs, sets, predicts
            )

        self.dynamics = nn.ModuleList()
        self.outcomes: Any = nn.ModuleList()
        for group, block in zip(spec.groups, blocks):
            places, sets = np.stack(inputs[group.span]), _entity_sets(group, len(rows[group.span.start]))
            self.dynamics.append(network(places, block.shape[1] + 1, sets, True))
            # After the table, `_rewards` puts each feature's change and each agent's termination.
            ended = end + layout.size + np.arange(spec.agent_num)[group.span, None]
            self.outcomes.append(network(np.concatenate([places, end + block, ended], 1), 1, sets, False))
        if blocks[-1].size:
            places = np.concatenate([*(rows if is_small else means), shared])[None]
            self.dynamics.append(network(places, blocks[-1].size + 1, [], True))

    def observe(self, steps: RealSteps) -> None:
        before = steps.before
        self.features.update(steps)
        self.clock.update(before.clock[:, None])
        self.any_ended |= steps.terminated.any()
        for group, rewards in zip(self.layout.spec.groups, self.rewards):
            rewards.update(steps.reward[:, group.span][before.alive[:, group.span]][:, None])

    def loss(self, steps: RealSteps) -> Tensor:
        before, features = steps.before, self.features
        output, columns, end = self._dynamics(before)
        counted = features.counted(steps)[:, columns]
        error = torch.where(counted, features.error(output, before.seen, steps.next_seen, columns), 0.0)
        shift, scale = self._reward_units()
        outcome = (self._rewards(steps) - (steps.reward - shift) * scale).square()
        if end is not None:
            outcome = outcome + functional.softplus(end) - end * steps.terminated
        lasso = self.options.lasso_weight * sum(each.lasso() for each in self.outcomes) / len(self.outcomes)
        return error.sum(-1).mean() / max(len(columns), 1) + (outcome * before.alive).mean() + lasso

    def predict(self, before: Move, rng: np.random.Generator) -> Prediction:
        output, columns, end = self._dynamics(before)
        members, rows = output.shape[:2]
        chosen = columns.new_tensor(rng.integers(members, size=rows))
        next_seen = self.features.draw(output[chosen, torch.arange(rows)], before.seen, columns, rng)
        ends = torch.zeros_like(before.alive)
        if end is not None:  # one draw serves the whole team, whose agents mostly end together
            ends = before.alive & (end.new_tensor(rng.random((rows, 1), np.float32)) < end.sigmoid().mean(0))
        steps = RealSteps(before, next_seen, None, ends)
        reward, (shift, scale) = self._rewards(steps), self._reward_units()
        expected = self.features.expected(output, columns)
        doubt = _variance(expected).sum(-1) / max(len(columns), 1) + _variance(reward).mean(-1)
        next_seen = next_seen * self.features.counted(steps)  # the absent see nothing
        return Prediction(next_seen, (reward.mean(0) / scale + shift) * before.alive, ends, doubt)

    def _dynamics(self, before: Move) -> tuple[Tensor, Tensor, Tensor | None]:
        """The output [E, R, C, 2] for the columns [C] that are predicted, and the logits [E, R, N] of
        terminating unless no agent ever has.
        """
        table, predicted, agent_num = self._table(before), self.features.predicted, before.alive.shape[1]
        outputs, ends = [table.new_zeros(self.options.ensemble_size, len(table), 0, 2)], []
        for network, block in zip(self.dynamics, self.layout.blocks):
            wanted = predicted[block]
            # An agent that only repeats what others see needs no pass.
            if len(agents := (wanted.any(1) | self.any_ended).nonzero()[:, 0]):
                output, places = network(table, agents), functional.pad(wanted[agents], (0, 1))
                outputs.append(output.flatten(2, 3).index_select(2, places.flatten().nonzero()[:, 0]))
                ends.append(output[..., -1, 0])
        end = torch.cat(ends, 2)[..., :agent_num] + _RARE_END if self.any_ended else None
        return torch.cat(outputs, 2), predicted.nonzero()[:, 0], end

    def _rewards(self, steps: RealSteps) -> Tensor:
        """[E, R, N] standardised. What an agent is shown as it terminates is not predicted, so not read."""
        before = steps.before
        next_seen = torch.where(self.features.counted(steps), steps.next_seen, before.seen)
        change = self.features.change(before.seen, next_seen).clamp(-10, 10)
        table = torch.cat([self._table(before._replace(seen=next_seen)), change, steps.terminated], -1)
        return torch.cat([network(table)[..., 0, 0] for network in self.outcomes], 2)

    def _table(self, move: Move) -> Tensor:
        features, pieces = self.features, []
        seen = features.standardized(move.seen)
        for group, block, action in zip(self.layout.spec.groups, self.layout.blocks, move.action):
            alive = move.alive[:, group.span, None]
            own = seen[:, block[0, 0] : block[-1, -1] + 1].unflatten(1, block.shape)
            rows = torch.cat([own, 2 * one_hot(action, group.action.branches), -alive.float()], -1) * alive
            pieces += [rows.flatten(1), rows.mean(1)]
        state = self.layout.blocks[-1][0]
        # Where the state repeats an observation, it would only be one more way to overfit.
        is_new = features.source[state] >= self.layout.size - len(state)
        return torch.cat([*pieces, seen[:, state] * is_new, self.clock(move.clock[:, None])], -1)

    def _reward_units(self) -> tuple[Tensor, Tensor]:
        sizes = [group.size for group in self.layout.spec.groups]
        shift, scale = (
            torch.cat([getattr(each, name).repeat(size) for each, size in zip(self.rewards, sizes)])
            for name in ("shift", "scale")
        )
        return shift, scale


def _variance(values: Tensor) -> Tensor:
    """Over the members. PyTorch's own is slow along a first axis."""
    return (values - values.mean(0)).square().mean(0)


def _entity_sets(group: Group, own_inputs: int) -> list[EntitySet]:
    sets = [
        np.concatenate([at + np.arange(each["count"] * w).reshape(-1, w) for at, w in each["blocks"]], 1)
        for each in group.entities
        if each["count"]
    ]
    own = np.setdiff1d(np.arange(own_inputs), [place for rows in sets for place in rows.flat])
    return [EntitySet(rows, own) for rows in sets]
