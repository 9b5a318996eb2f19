"""HAPPO: agents update one after another, each allowing for those before it (Kuba et al., 2022).

M = A                                      the team's advantage
for each agent i, in a fresh random order:
    maximise  min(r_i M, clip(r_i) M)      as in PPO
    M = M * r_i                            r_i now with its updated weights
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ding_marl.config import option
from ding_marl.data import tree
from ding_marl.envs import EnvSpec, Group
from ding_marl.model import TeamNetwork
from ding_marl.model.team import separate_actors
from ding_marl.policy.on_policy.base import (
    ActorSamples,
    CriticChoice,
    OnPolicy,
    OnPolicyOptions,
    PPOLearnOptions,
    log_ratios,
)
from ding_marl.policy.options import SequentialOptions
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.rl.losses import LARGEST_LOG_RATIO


class HAPPOOptions(SequentialOptions, CriticChoice, OnPolicyOptions):
    simultaneous = "mappo"

    learn: PPOLearnOptions = option({}, "")


class OneByOne:
    """Each agent's own actor, and the order and advantages of a sequential update."""

    def __init__(self, spec: EnvSpec, team: TeamNetwork, algorithm: str) -> None:
        self._spec, self.actors = spec, separate_actors(team, algorithm)

    def turns(
        self, samples: ActorSamples, rng: np.random.Generator
    ) -> Iterator[tuple[int, ActorSamples, list[Group]]]:
        """Each agent's place, samples and group, as a team of one. Update it before taking the next."""
        order = rng.permutation(len(self.actors)).tolist()
        log_factor = torch.zeros_like(samples.advantage[..., :1])
        for agent in order:
            number, member, _ = self._spec.places[self._spec.agents[agent]]
            groups, own = [self._spec.groups[number]], _samples_of(number, member, agent, samples)
            own = own._replace(advantage=own.advantage * log_factor.clamp(max=LARGEST_LOG_RATIO).exp())
            yield agent, own, groups
            if agent != order[-1]:
                with torch.no_grad():
                    outputs, _ = self.actors[agent](own.inputs, own.hidden[0])
                    log_factor = log_factor + log_ratios(outputs, own, groups)[0]


def _samples_of(number: int, member: int, agent: int, samples: ActorSamples) -> ActorSamples:
    def column(record: tree.Tree, place: int) -> tree.Tree:
        return tree.map_arrays(lambda tensor: tensor[:, :, place : place + 1].contiguous(), record)

    inputs = tree.map_arrays(Tensor.contiguous, samples.inputs.only(number, member, agent))
    mask, action = column(([samples.mask[number]], [samples.action[number]]), member)
    hidden, *rest = column((samples.hidden, samples.log_prob, samples.advantage, samples.counted), agent)
    return ActorSamples(inputs, hidden, mask, action, *rest)


@POLICY_REGISTRY.register("happo")
class HAPPO(OnPolicy):
    """Heterogeneous-agent PPO: an actor for each agent, updated in turn on the team's reward."""

    Options = HAPPOOptions
    options: HAPPOOptions

    def add_actor_optimizers(self, actor: TeamNetwork) -> None:
        learn, self.agents = self.options.learn, OneByOne(self.spec, actor, "HAPPO")
        for agent, own in enumerate(self.agents.actors):
            self.add_optimizer(f"actor_{agent}", own, learn.learning_rate, learn.grad_clip_value)

    def update_actors(self, samples: ActorSamples) -> None:
        for agent, own, groups in self.agents.turns(samples, self.rng):
            self.improve(self.agents.actors[agent], f"actor_{agent}", own, groups)

    def actor_loss(self, outputs: list[Tensor], samples: ActorSamples, groups: Sequence[Group]) -> Tensor:
        return self.clipped_loss(outputs, samples, groups, self.options.learn.clip_ratio)
