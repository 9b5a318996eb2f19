"""Decisions whose outcome lies past the end of their rollout.

In a game of turns, an agent that learns from its own reward may still be waiting when a rollout
ends. Its last decision is held back, with the rewards since, and becomes one extra row in front of
the next rollout. Agents with local critics never read each other's columns, so one row serves all.
"""

from typing import Any

import torch
from torch import Tensor

from ding_marl.data import Batch, tree
from ding_marl.envs import EnvSpec


class PendingDecisions:
    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self.held: list[Tensor] = []  # who is waiting and their rewards [1, B, N], then their `_columns`

    def prepend(self, batch: Batch) -> Batch:
        if not self.held:
            return batch
        waiting, reward, *arrays = self.held
        row = tree.index(batch._replace(final=None), slice(1))
        waiting = waiting & (row.observed.clock > 0)[..., None]  # unless a resumed environment restarted
        memory, groups = tree.refill(self._columns(row), arrays)
        obs, mask, action, output = map(list, zip(*groups))
        never = torch.zeros_like(waiting)
        row = row._replace(
            observed=row.observed._replace(obs=obs, mask=mask, acts=waiting),
            steps=row.steps._replace(
                action=action,
                reward=reward,
                terminated=never,
                truncated=never,
                done=never[..., 0],
                info=tree.map_arrays(torch.zeros_like, row.steps.info),
            ),
            memory=memory,
            output=output,
        )
        joined = tree.map_arrays(lambda *rows: torch.cat(rows), row, batch)
        return joined._replace(final=batch.final)

    def keep(self, batch: Batch, unresolved: Tensor) -> Tensor | None:
        """Hold back the decisions `unresolved` [T, B, N]. Gives their rows [B, N], or T where none."""
        waiting, length = unresolved.any(0), len(unresolved)
        if not waiting.any():
            self.held = []
            return None
        rows = torch.where(waiting, unresolved.byte().argmax(0), length)
        since = torch.arange(length, device=rows.device)[:, None, None] >= rows
        memory, groups = self._columns(batch)
        picked = [
            _pick(each, rows[:, group.span].clamp(max=length - 1))
            for each, group in zip(groups, self._spec.groups)
        ]
        self.held = tree.arrays(
            (waiting[None], (batch.steps.reward * since).sum(0)[None], _pick(memory, rows), picked)
        )
        return rows

    @staticmethod
    def _columns(batch: Batch) -> tuple[Tensor, list[Any]]:
        return batch.memory, list(
            zip(batch.observed.obs, batch.observed.mask, batch.steps.action, batch.output or [])
        )


def _pick(record: tree.Tree, rows: Tensor) -> tree.Tree:
    """[1, B, n, ...] each agent's entry at its own row."""
    copy, agent = (torch.arange(size, device=rows.device) for size in rows.shape)
    return tree.map_arrays(lambda tensor: tensor[rows, copy[:, None], agent][None], record)
