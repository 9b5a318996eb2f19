"""State values for on-policy learning. Critics never run in the collector, so they keep their own memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ding_marl.data import Batch, Observed, tree
from ding_marl.envs import EnvSpec
from ding_marl.model.inputs import GlobalState
from ding_marl.model.shapes import InputShape
from ding_marl.policy.chunks import chunk, chunk_starts, team_input
from ding_marl.rl.distributions import join
from ding_marl.rl.normalizers import ValueNormalizer

Parts = list[list[Tensor]]


class Estimate(NamedTuple):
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


def critic_needs(spec: EnvSpec, state: GlobalState, kind: str) -> list[InputShape]:
    if kind != "local":
        return [state.shape] * spec.agent_num
    return [
        InputShape.of(group.observation.parts).widened(state.clock.size)
        for group in spec.groups
        for _ in group.agents
    ]


class Critic(nn.Module):
    """`width` values at each step: of the global state or, if `local`, of each agent's observation."""

    def __init__(self, network: Any, state: GlobalState, width: int, local: bool, normalize: bool) -> None:
        super().__init__()
        self.network, self.state, self.width, self.local = network, state, width, local
        self.scale = ValueNormalizer(self.width, 0.9, normalize)
        self.hidden: Tensor | None = None  # [B, K, H] before the next rollout

    def forward(self, inputs: Any, hidden: Tensor) -> tuple[Tensor, Tensor | None]:
        outputs, states = self.network(inputs, hidden)
        return join(outputs, 2).squeeze(-1), states

    def estimate(self, rollout: Batch, obs: Parts, normalize: Callable[[Parts], Parts]) -> Estimate:
        """`obs` is the rollout's observations after `normalize`."""
        joined = rollout.joined()
        inputs, done = self.inputs(rollout.observed, obs, joined), rollout.steps.done
        hidden = self.hidden
        if hidden is None:
            hidden = torch.zeros(done.shape[1], self.width, self.network.hidden_size, device=done.device)
        output, after = self(inputs, hidden)
        if after is None:
            before = after = hidden.expand(len(output), -1, -1, -1)
        else:
            starts = (rollout.observed.clock == 0)[..., None, None]
            before = torch.cat([hidden[None], after[:-1]]).masked_fill_(starts, 0)
            if self.local and joined is not None:
                before.masked_fill_(joined[..., None], 0)
        following = output[1:].clone()
        if rollout.final is not None and rollout.steps.truncated.any():
            final = tree.index(rollout.final, None)  # as one step of a batch of F
            following[done] = self(self.inputs(final, normalize(final.obs)), after[:-1][done])[0][0]
        return Estimate(
            inputs,
            before,
            output[:-1],
            self.scale.denormalize(output[:-1]),
            self.scale.denormalize(following),
        )

    def carry_on(self, estimate: Estimate, decided_at: Tensor | None) -> None:
        """Keep the memory for the next rollout: from the row `decided_at` [B, K], or else from the last."""
        if decided_at is None:
            self.hidden = estimate.before[-1].clone()
        else:
            rows = decided_at[None, ..., None].expand(1, *estimate.before.shape[1:])
            self.hidden = estimate.before.gather(0, rows)[0]

    def samples(self, estimate: Estimate, returns: Tensor, counted: Tensor, unroll_len: int) -> CriticSamples:
        self.scale.update(returns, counted)
        length = unroll_len if self.network.hidden_size else 1
        target = torch.where(counted, self.scale.normalize(returns), 0.0)
        inputs, *rest = chunk(
            (tree.index(estimate.inputs, slice(-1)), estimate.output, target, counted), length
        )
        return CriticSamples(inputs, chunk_starts(estimate.before[:-1], length), *rest)

    def inputs(self, observed: Observed, obs: Parts, joined: Tensor | None = None) -> Any:
        if self.local:
            parts, acts = [self.state.clock(each, observed.clock) for each in obs], observed.acts
        else:
            parts, acts = [self.state(observed, obs)], torch.ones_like(observed.acts[..., :1])
        return team_input(
            parts, acts, observed.clock, self.network.hidden_size, joined if self.local else None
        )
