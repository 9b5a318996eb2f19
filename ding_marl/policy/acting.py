"""Everything that is needed to act, and nothing that is only needed to learn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_marl.data import Observed, tree
from ding_marl.envs import EnvSpec
from ding_marl.exploration import Exploration
from ding_marl.model import TeamInput, TeamNetwork
from ding_marl.model.inputs import PartsNormalizer
from ding_marl.model.team import SeatedNetworks
from ding_marl.rl.distributions import join, one_hot


class ActingNetwork(nn.Module):
    """The team's network behind its observation normalisers.

    An agent's memory is the network's recurrent state, then its last action if that is an input.
    """

    def __init__(
        self, spec: EnvSpec, network: TeamNetwork, normalize: bool, last_action: bool = False
    ) -> None:
        super().__init__()
        self.spec, self.network = spec, network
        self.normalizers = nn.ModuleList(
            PartsNormalizer(group.observation.parts, normalize) for group in spec.groups
        )
        self.hidden_size = network.hidden_size
        self.action_size = max(group.action.choices for group in spec.groups) if last_action else 0
        self.memory_size = self.hidden_size + self.action_size

    def normalize(self, obs: Sequence[Sequence[Tensor]]) -> list[list[Tensor]]:
        return [normalizer(parts) for normalizer, parts in zip(self.normalizers, obs)]

    def update_normalizers(self, observed: Observed, valid: Tensor) -> None:
        seen = observed.acts & valid[..., None]
        for group, normalizer, parts in zip(self.spec.groups, self.normalizers, observed.obs):
            normalizer.update(parts, seen[:, :, group.span])  # type: ignore[operator]

    def forward(
        self, obs: Sequence[Sequence[Tensor]], acts: Tensor, memory: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        """One step [B, ...]: each group's output, and the recurrent state had everyone acted."""
        inputs = [[part[None] for part in parts] for parts in self.normalize(obs)]
        if self.action_size:
            inputs = self.with_last_action(inputs, memory[None, ..., self.hidden_size :])
            memory = memory[..., : self.hidden_size]
        outputs, states = self.network(TeamInput(inputs, acts[None], None, None), memory)
        return [output[0] for output in outputs], memory if states is None else states[0]

    def remember(self, memory: Tensor, hidden: Tensor, actions: Sequence[Tensor], acts: Tensor) -> Tensor:
        """The memory after a step. It moves only for agents that acted."""
        advanced = torch.cat([hidden, self.encode_actions(actions)], -1) if self.action_size else hidden
        return torch.where(acts[..., None], advanced, memory)

    def encode_actions(self, actions: Sequence[Tensor]) -> Tensor:
        """[..., N, action_size]"""
        hot = [one_hot(action, group.action.branches) for group, action in zip(self.spec.groups, actions)]
        return join([nn.functional.pad(each, (0, self.action_size - each.shape[-1])) for each in hot], -2)

    def with_last_action(self, obs: list[list[Tensor]], last: Tensor) -> list[list[Tensor]]:
        return [
            [torch.cat([vector, last[:, :, group.span, : group.action.choices]], -1), *images]
            for group, (vector, *images) in zip(self.spec.groups, obs)
        ]


class NetworkPlayer:
    """Plays B copies with an acting network, keeping their memories."""

    def __init__(
        self,
        acting: ActingNetwork,
        num_envs: int,
        exploration: Exploration | None = None,
        seed: np.random.SeedSequence | int | None = 0,
    ) -> None:
        self.acting = acting
        self.exploration = exploration or Exploration()
        self.rng = np.random.default_rng(seed)
        self.memory = np.zeros((num_envs, acting.spec.agent_num, acting.memory_size), np.float32)
        self.outputs: list[np.ndarray] = []  # of the last step
        self.env_step = 0  # for the exploration's schedule
        self._device = next(acting.parameters()).device
        self.refresh()

    def refresh(self) -> None:
        """Call after the network's weights or normalisers have changed."""
        acting, self._stepper = self.acting, None
        team = acting.network.fused if isinstance(acting.network, SeatedNetworks) else None
        if team and not acting.action_size and all(len(g.observation.parts) == 1 for g in acting.spec.groups):
            from ding_marl.model.kernels.stepper import Stepper

            self._stepper = Stepper(team, list(acting.normalizers), len(self.memory))

    def reset(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> None:
        self.memory[indices] = 0

    def act(self, observed: Observed) -> list[np.ndarray]:
        if self._stepper is not None:
            self.outputs = self._stepper(observed.obs, observed.acts, self.memory)
            return self._choose(observed)
        with torch.inference_mode():
            obs, acts, memory = to_device((observed.obs, observed.acts, self.memory), self._device)
            outputs, hidden = self.acting(obs, acts, memory)
            self.outputs = [output.cpu().numpy() for output in outputs]
            actions = self._choose(observed)
            if self.acting.memory_size:
                taken = to_device(actions, self._device)
                self.memory = self.acting.remember(memory, hidden, taken, acts).cpu().numpy()
        return actions

    def _choose(self, observed: Observed) -> list[np.ndarray]:
        return [
            self.exploration.choose(output, mask, group.action, self.rng, self.env_step)
            for group, output, mask in zip(self.acting.spec.groups, self.outputs, observed.mask)
        ]


def to_device(record: Any, device: torch.device) -> Any:
    """A record of NumPy arrays as one of tensors, which on a CPU share their memory."""
    if device.type == "cpu":
        return tree.map_arrays(torch.from_numpy, record)
    return tree.map_arrays(lambda array: torch.from_numpy(array).to(device), record)
