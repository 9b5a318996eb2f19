"""Everything that is needed to act, and nothing that is only needed to learn."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_marl.data import Batch, Observed, tree
from ding_marl.envs import EnvSpec, Group
from ding_marl.exploration import EpsilonGreedy, Exploration, Sampling, SquashedSampling
from ding_marl.model import TeamInput, TeamNetwork
from ding_marl.model.backend import Backend
from ding_marl.model.devices import state_on_cpu
from ding_marl.model.inputs import Scaling, normalizer_for
from ding_marl.model.precision import in_float32
from ding_marl.model.team import AutoregressiveNetwork
from ding_marl.policy.options import CollectOptions
from ding_marl.rl.distributions import join, one_hot

# From a group's number, some of its members and their output [B, m, O], to their actions [B, m, K].
Choose = Callable[[int, slice, Tensor], Tensor]
_ALL = slice(None)
# Not their subclasses, which may choose otherwise.
_CHOOSING_BY_KERNEL = EpsilonGreedy, Sampling, SquashedSampling, Exploration


class ActingNetwork(nn.Module):
    """The team's network behind its observation normalisers.

    An agent's memory is the network's recurrent state, then its last action if that is an input.
    """

    def __init__(
        self, spec: EnvSpec, network: TeamNetwork, normalize: Scaling, last_action: bool = False
    ) -> None:
        super().__init__()
        self.spec, self.network = spec, network
        self.normalizers = nn.ModuleList(
            normalizer_for(group.observation.parts, group.entities, normalize) for group in spec.groups
        )
        self.hidden_size = network.hidden_size
        self.action_size = max(group.action.choices for group in spec.groups) if last_action else 0
        self.memory_size = self.hidden_size + self.action_size
        self.autoregressive = isinstance(network, AutoregressiveNetwork)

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
        inputs, hidden = self._inputs(obs, acts, memory)
        outputs, states = self.network(inputs, hidden)
        return [output[0] for output in outputs], hidden if states is None else states[0]

    def decide(
        self, obs: Sequence[Sequence[Tensor]], acts: Tensor, memory: Tensor, choose: Choose
    ) -> tuple[list[Tensor], list[Tensor], Tensor]:
        """One step [B, ...]: each group's output and actions, and the memory after it."""
        if isinstance(self.network, AutoregressiveNetwork):
            outputs, actions, hidden = self._decide_in_order(self.network, obs, acts, memory, choose)
        else:
            outputs, hidden = self(obs, acts, memory)
            actions = [choose(number, _ALL, output) for number, output in enumerate(outputs)]
        return outputs, actions, self.remember(memory, hidden, actions, acts) if self.memory_size else memory

    def remember(self, memory: Tensor, hidden: Tensor, actions: Sequence[Tensor], acts: Tensor) -> Tensor:
        """The memory after a step. It moves only for agents that acted."""
        advanced = torch.cat([hidden, self.encode_actions(actions)], -1) if self.action_size else hidden
        return torch.where(acts[..., None], advanced, memory)

    def final_memory(self, rollout: Batch) -> Tensor:
        """[E, N, H] the memory that each episode's last step left, in the order of `rollout.final`.

        The collector has cleared it, so that step is played again.
        """
        observed, steps = rollout.observed, rollout.steps
        obs, acts, memory, action = tree.map_arrays(
            lambda each: each[: len(steps.done)][steps.done],
            (observed.obs, observed.acts, rollout.memory, steps.action),
        )
        return self.decide(obs, acts, memory, lambda number, members, _: action[number][:, members])[2]

    def replayed_inputs(self, batch: Batch, obs: list[list[Tensor]]) -> tuple[TeamInput, Tensor]:
        """The network's inputs [T + 1, B] and first state, for a sample whose normalised `obs` these are."""
        acts = batch.observed.acts
        hidden, last = batch.memory[0].split([self.hidden_size, self.action_size], -1)
        # Pausing is slower, and an agent that has left for good needs none.
        waits = bool((~acts[:-1] & batch.observed.alive[1:]).any())
        joined = batch.joined() if self.memory_size else None
        if self.action_size:
            lasts = [last]
            for t, (acted, action) in enumerate(zip(acts, self.encode_actions(batch.steps.action)), 1):
                last = torch.where(acted[..., None], action, lasts[-1])
                lasts.append(last if joined is None else last.masked_fill(joined[t, ..., None], 0))
            obs = self.with_last_action(obs, torch.stack(lasts))
        return TeamInput(obs, acts, joined, ~acts if waits else None), hidden

    def encode_actions(self, actions: Sequence[Tensor]) -> Tensor:
        """[..., N, action_size]"""
        hot = [one_hot(action, group.action.branches) for group, action in zip(self.spec.groups, actions)]
        return join([nn.functional.pad(each, (0, self.action_size - each.shape[-1])) for each in hot], -2)

    def with_last_action(self, obs: list[list[Tensor]], last: Tensor) -> list[list[Tensor]]:
        return [
            [torch.cat([vector, last[:, :, group.span, : group.action.choices]], -1), *images]
            for group, (vector, *images) in zip(self.spec.groups, obs)
        ]

    def _inputs(
        self, obs: Sequence[Sequence[Tensor]], acts: Tensor, memory: Tensor
    ) -> tuple[TeamInput, Tensor]:
        inputs = [[part[None] for part in parts] for parts in self.normalize(obs)]
        if self.action_size:
            inputs = self.with_last_action(inputs, memory[None, ..., self.hidden_size :])
            memory = memory[..., : self.hidden_size]
        return TeamInput(inputs, acts[None], None, None), memory

    def _decide_in_order(
        self,
        network: AutoregressiveNetwork,
        obs: Sequence[Sequence[Tensor]],
        acts: Tensor,
        memory: Tensor,
        choose: Choose,
    ) -> tuple[list[Tensor], list[Tensor], Tensor]:
        outputs: list[list[Tensor]] = [[] for _ in obs]
        actions: list[list[Tensor]] = [[] for _ in obs]

        def choose_one(place: int, output: Tensor) -> Tensor:
            number, member, _ = self.spec.places[self.spec.agents[place]]
            outputs[number].append(output[0])
            actions[number].append(choose(number, slice(member, member + 1), output[0]))
            return actions[number][-1][None]

        inputs, hidden = self._inputs(obs, acts, memory)
        states = network.choose_in_order(inputs, hidden, choose_one)
        return (
            [join(each, 1) for each in outputs],
            [join(each, 1) for each in actions],
            hidden if states is None else states[0],
        )


class NetworkPlayer:
    """Plays B copies with an acting network, keeping their memories."""

    def __init__(
        self,
        acting: ActingNetwork,
        num_envs: int,
        exploration: Exploration | None = None,
        seed: np.random.SeedSequence | int | None = 0,
        backend: Backend | None = None,
    ) -> None:
        """Given its `backend`, a small network on a GPU is played by a copy on the CPU."""
        self.acting = acting
        self.exploration = exploration or Exploration()
        self.rng = np.random.default_rng(seed)
        self.memory = np.zeros((num_envs, acting.spec.agent_num, acting.memory_size), np.float32)
        self.outputs: list[np.ndarray] = []  # of the last step
        self.env_step = 0  # for the exploration's schedule
        self._cpu_copy: ActingNetwork | None = None
        if backend is not None and backend.acts_on_cpu(acting.network, acting.spec, num_envs):
            self._cpu_copy = backend.cpu_copy(acting)
        self._device = next((self._cpu_copy or acting).parameters()).device
        self._stepped: Any = None  # the network that `stepper` was made for
        self.refresh()
        is_fused = self.stepper is not None or (backend is not None and backend.fused)
        self.kernels = Backend.collecting() if is_fused else None

    def refresh(self) -> None:
        """Call after the network, its weights or its normalisers have changed."""
        if self._cpu_copy is not None:
            self._cpu_copy.load_state_dict(state_on_cpu(self.acting))
        if (acting := self._cpu_copy or self.acting) is not self._stepped:
            self._stepped, self.stepper = acting, None
            if not (acting.action_size or acting.spec.has_entities):
                self.stepper = Backend.stepper(acting.network, list(acting.normalizers), self.memory)
        if self.stepper is not None:
            self.stepper.refresh()

    def reset(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> None:
        self.memory[indices] = 0

    def forget(self, agents: np.ndarray) -> None:
        self.memory[agents] = 0

    def act(self, observed: Observed) -> list[np.ndarray]:
        if self.stepper is not None:
            self.outputs = self.stepper(observed.obs, observed.acts)
            return [self._choose(*each) for each in zip(self.acting.spec.groups, self.outputs, observed.mask)]

        def choose(number: int, members: slice, output: Tensor) -> Tensor:
            mask = tree.index(observed.mask[number], (slice(None), members))
            action = self._choose(self.acting.spec.groups[number], output.cpu().numpy(), mask, members)
            return to_device(action, self._device)

        with torch.inference_mode(), in_float32:
            obs, acts, memory = to_device((observed.obs, observed.acts, self.memory), self._device)
            decided = (self._cpu_copy or self.acting).decide(obs, acts, memory, choose)
            self.outputs, actions, self.memory = tree.map_arrays(lambda each: each.cpu().numpy(), decided)  # type: ignore[assignment]
        return actions  # type: ignore[return-value]

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self.rng.bit_generator.state, "memory": self.memory}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        tree.restore(self.memory, [state["memory"]])

    def _choose(
        self, group: Group, output: np.ndarray, mask: np.ndarray | None, members: slice = _ALL
    ) -> np.ndarray:
        exploration, codec = self.exploration, group.action
        if (
            self.kernels
            and type(exploration) in _CHOOSING_BY_KERNEL
            and len(codec.branches) == codec.width == 1
        ):
            return exploration.choose_by(self.kernels.best, output, mask, self.rng, self.env_step)
        return exploration.choose(output, mask, codec, self.rng, self.env_step)


def to_device(record: Any, device: torch.device) -> Any:
    """A record of NumPy arrays as one of tensors, which on a CPU share their memory."""
    if device.type == "cpu":
        return tree.map_arrays(torch.from_numpy, record)
    return tree.map_arrays(lambda array: torch.from_numpy(array).to(device), record)


class SamplingPlayer(NetworkPlayer):
    """Draws actions for scoring. An episode's draws follow from its seed, whichever copy plays it."""

    def __init__(
        self,
        acting: ActingNetwork,
        num_envs: int,
        exploration: Exploration,
        env_step: int,
        backend: Backend | None = None,
    ) -> None:
        super().__init__(acting, num_envs, exploration, backend=backend)
        self.env_step, self._rngs = env_step, [self.rng] * num_envs

    def reset(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> None:
        super().reset(indices)
        for copy, seed in zip(indices, () if seeds is None else seeds):
            self._rngs[copy] = np.random.default_rng([seed, 0xD4A3])

    def _choose(
        self, group: Group, output: np.ndarray, mask: np.ndarray | None, members: slice = _ALL
    ) -> np.ndarray:
        choose = self.exploration.choose
        rows = [tree.index((output, mask), slice(copy, copy + 1)) for copy in range(len(output))]
        return np.concatenate(
            [choose(*row, group.action, rng, self.env_step) for row, rng in zip(rows, self._rngs)]
        )


class CorrelatedPlayer(NetworkPlayer):
    """The noise of a continuous action carries over from step to step, and keeps its variance."""

    def __init__(self, correlation: float, acting: ActingNetwork, num_envs: int, *rest: Any) -> None:
        super().__init__(acting, num_envs, *rest)
        self._kept, self._fresh = correlation, math.sqrt(1 - correlation**2)
        widest = max(group.action.continuous for group in acting.spec.groups)
        self._noise = np.zeros((num_envs, acting.spec.agent_num, widest), np.float32)  # in deviations

    def reset(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> None:
        super().reset(indices)
        self._noise[indices] = self.rng.standard_normal(self._noise[indices].shape, np.float32)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"noise": self._noise}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        tree.restore(self._noise, [state["noise"]])

    def _choose(
        self, group: Group, output: np.ndarray, mask: np.ndarray | None, members: slice = _ALL
    ) -> np.ndarray:
        action = super()._choose(group, output, mask)
        if size := group.action.continuous:
            mean, sigma = output[..., -2 * size : -size], np.exp(output[..., -size:])
            noise = self._noise[:, group.span][:, members, :size]
            noise[:] = self._kept * noise + self._fresh * (action[..., -size:] - mean) / sigma
            action[..., -size:] = mean + sigma * noise
        return action


class SharedNoisePlayer(NetworkPlayer):
    """Agents of a group sometimes draw with the same noise. Each one's own distribution stays as it is.

    A joint choice of like actions then comes far more often, and any other at least half as often.
    """

    def __init__(self, steps: int, *rest: Any) -> None:
        super().__init__(*rest)
        self._steps, self._greedy = steps, Exploration()

    def _choose(
        self, group: Group, output: np.ndarray, mask: np.ndarray | None, members: slice = _ALL
    ) -> np.ndarray:
        noise = self.rng.standard_exponential(output.shape, np.float32)
        together = self.rng.random(len(output)) < (1 - self.env_step / self._steps) / 2
        noise[together] = noise[together, :1]
        return self._greedy.choose(
            output - np.log(noise + 1e-30), mask, group.action, self.rng, self.env_step
        )


def player_for(collect: CollectOptions) -> Callable[..., NetworkPlayer]:
    """What makes the player that collects, from the arguments of `NetworkPlayer`."""
    if steps := getattr(collect, "shared_noise_steps", 0):
        return functools.partial(SharedNoisePlayer, steps)
    correlation = getattr(collect, "noise_correlation", 0)
    return functools.partial(CorrelatedPlayer, correlation) if correlation else NetworkPlayer
