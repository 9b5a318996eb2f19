"""State values for on-policy learning. Critics never run in the collector, so they keep their own memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ding_marl.data import Batch, Observed, tree
from ding_marl.errors import RunError
from ding_marl.model.inputs import GlobalState
from ding_marl.model.own_critics import TeamCritic
from ding_marl.model.team import CriticInput, team_input
from ding_marl.policy.parts.chunks import chunk, chunk_starts
from ding_marl.rl.distributions import join
from ding_marl.rl.normalizers import ValueNormalizer

Parts = list[list[Tensor]]


class ValueEstimate(NamedTuple):
    """K is 1 for a team's critic, and N otherwise."""

    inputs: Any  # [T + 1, B] as the critic takes them
    before: Tensor  # [T + 1, B, K, H] the recurrent state before each row
    output: Tensor  # [T, B, K] normalised
    value: Tensor  # [T, B, K]
    next_value: Tensor  # [T, B, K] of what each step truly led to


class CriticSamples(NamedTuple):
    """M chunks of L steps. Values are normalised."""

    inputs: Any
    hidden: Tensor  # [1, M, K, H]
    old_value: Tensor  # [L, M, K]
    target: Tensor
    counted: Tensor


class Critic(nn.Module):
    """`width` values at each step: of the global state or, if `local`, of each agent's observation."""

    def __init__(self, network: Any, state: GlobalState, width: int, local: bool, normalize: bool) -> None:
        super().__init__()
        self.network, self.state, self.width, self.local = network, state, width, local
        self._reads_team = isinstance(network, TeamCritic)
        self.scale = ValueNormalizer(self.width, 0.9, normalize)
        self.hidden: Tensor | None = None  # [B, K, H] before the next rollout

    @classmethod
    def around(cls, network: Any, state: GlobalState, local: bool, normalize: bool) -> "Critic":
        width = network.width if isinstance(network, TeamCritic) else network.slices[-1].span.stop
        return cls(network, state, width, local, normalize)

    def forward(self, inputs: Any, hidden: Tensor) -> tuple[Tensor, Tensor | None]:
        outputs, states = self.network(inputs, hidden)
        return join(outputs, 2).squeeze(-1), states

    def estimate(self, rollout: Batch, obs: Parts, normalize: Callable[[Parts], Parts]) -> ValueEstimate:
        """`obs` is the rollout's observations after `normalize`."""
        joined = rollout.joined() if self.network.hidden_size else None
        inputs, done = self.inputs(rollout.observed, obs, joined), rollout.steps.done
        hidden = self.hidden
        if hidden is None:
            columns = rollout.observed.acts.shape[2] if self._reads_team else self.width
            hidden = torch.zeros(done.shape[1], columns, self.network.hidden_size, device=done.device)
        output, after = self(inputs, hidden)
        if after is None:
            before = after = hidden.expand(len(output), -1, -1, -1)
        else:
            starts = (rollout.observed.clock == 0)[..., None, None]
            before = torch.cat([hidden[None], after[:-1]]).masked_fill_(starts, 0)
            if joined is not None and (self.local or self._reads_team):
                before.masked_fill_(joined[..., None], 0)
        following = output[1:].clone()
        if rollout.final is not None and rollout.steps.truncated.any():
            final = tree.index(rollout.final, None)  # as one step of a batch of F
            following[done] = self(self.inputs(final, normalize(final.obs)), after[:-1][done])[0][0]
        return ValueEstimate(
            inputs,
            before,
            output[:-1],
            self.scale.denormalize(output[:-1]),
            self.scale.denormalize(following),
        )

    def keep_state(self, estimate: ValueEstimate, decided_at: Tensor | None) -> None:
        """Keep the memory for the next rollout: from the row `decided_at` [B, K], or else from the last."""
        if decided_at is None:
            self.hidden = estimate.before[-1].clone()
        else:
            rows = decided_at[None, ..., None].expand(1, *estimate.before.shape[1:])
            self.hidden = estimate.before.gather(0, rows)[0]

    def samples(
        self, estimate: ValueEstimate, returns: Tensor, counted: Tensor, unroll_len: int
    ) -> CriticSamples:
        self.scale.update(returns, counted)
        length = unroll_len if self.network.hidden_size else 1
        target = torch.where(counted, self.scale.normalize(returns), 0.0)
        inputs, *rest = chunk(
            (tree.index(estimate.inputs, slice(-1)), estimate.output, target, counted), length
        )
        return CriticSamples(inputs, chunk_starts(estimate.before[:-1], length), *rest)

    def inputs(self, observed: Observed, obs: Parts, joined: Tensor | None = None) -> Any:
        if self._reads_team:
            team = team_input(obs, observed.acts, observed.clock, self.network.hidden_size, joined)
            return CriticInput(*team, self.state(observed, obs), None)
        if self.local:
            parts, acts = [self.state.clock(each, observed.clock) for each in obs], observed.acts
        else:
            parts, acts = [self.state(observed, obs)], torch.ones_like(observed.acts[..., :1])
        return team_input(
            parts, acts, observed.clock, self.network.hidden_size, joined if self.local else None
        )


class FurtherReward:
    """What a further critic values. As with rewards, a waiting agent's sum is held over between rollouts."""

    def __init__(self, name: str, function: Callable[[Batch], Tensor]) -> None:
        self._name, self._function = name, function
        self.held: Tensor | None = None  # [1, B, N]

    def read(self, rollout: Batch, shape: torch.Size) -> Tensor:
        """In the `shape` [T, B, K] of the policy's own rewards, which begin with any row held over."""
        paid, steps = self._function(rollout).float(), rollout.steps.valid.shape
        if paid.shape not in (steps, (*steps, 1), (*steps, shape[2])):
            raise RunError(
                f"The reward of the critic '{self._name}' has shape {tuple(paid.shape)}. Give one number for "
                f"each step, {tuple(steps)}; only a policy on agents' own rewards takes one for each agent."
            )
        paid = paid.reshape(*steps, -1).expand(*steps, shape[2])
        return paid if self.held is None else torch.cat([self.held, paid])

    def hold(self, paid: Tensor, decided_at: Tensor | None) -> None:
        """Keep each agent's sum from its row `decided_at` [B, N] on."""
        time = torch.arange(len(paid), device=paid.device)[:, None, None]
        self.held = None if decided_at is None else (paid * (time >= decided_at)).sum(0, keepdim=True)
