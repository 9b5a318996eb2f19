"""MAT: one transformer for the team, in which agents choose one after another (Wen et al., 2022).

    decoder  maximise  min(r_i A, clip(r_i) A) + entropy_weight * H,   r_i of pi(a_i | o, a_1 ... a_i-1)
    encoder  minimise  value_weight * (V_i - G)^2 / 2                  for each agent's token i

The team's value is the mean of the V_i. A is its generalised advantage, and G = A + V_old.
"""

from collections.abc import Callable, Sequence
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from ding_marl.config import Component, choice, option
from ding_marl.data import Batch, Observed
from ding_marl.envs import Group
from ding_marl.model import TeamInput, TeamNetwork
from ding_marl.model.inputs import GlobalState
from ding_marl.model.mat import MultiAgentTransformer
from ding_marl.model.team import acting_or_all, mean_over_acting, team_input
from ding_marl.policy.base import Policy
from ding_marl.policy.on_policy.base import ActorSamples, OnPolicy, OnPolicyLearnOptions, OnPolicyOptions
from ding_marl.policy.on_policy.critic import Critic, CriticSamples, Parts, ValueEstimate
from ding_marl.policy.parts.chunks import minibatches
from ding_marl.registry import MODEL_REGISTRY, POLICY_REGISTRY
from ding_marl.rl import masked_mean


class MATLearnOptions(OnPolicyLearnOptions):
    learning_rate: float = option(1e-3, "Of the transformer and its value head.", gt=0)
    clip_ratio: float = option(0.2, "How far from 1 a probability ratio is rewarded for moving.", gt=0)
    value_weight: float = option(1.0, "Of the value loss, which trains the encoder too.", gt=0)


class MATOptions(OnPolicyOptions):
    share_params: bool = option(True, "Must be true: the team is one network.")
    model: Component = choice(MODEL_REGISTRY, "mat")
    learn: MATLearnOptions = option({}, "")

    @model_validator(mode="after")
    def _one_transformer(self) -> Self:
        if not self.share_params:
            raise ValueError("MAT is one network for the whole team. Remove share_params, or use happo")
        if self.model.type != "mat":
            raise ValueError(f"MAT cannot use the model '{self.model.type}'. Remove policy.model.type")
        return self


class EncoderCritic(Critic):
    """A value head on the actors' own encoder."""

    def __init__(self, network: MultiAgentTransformer, state: GlobalState, normalize: bool) -> None:
        super().__init__(network, state, 1, False, normalize)
        self.head = network.options.mlp(network.options.n_embd + 1 + state.clock.size, 1, 0.1)

    def forward(self, inputs: tuple[TeamInput, Tensor], hidden: Tensor) -> tuple[Tensor, Tensor | None]:
        team, clock = inputs
        encoded, states = self.network.encode(team, hidden)
        return mean_over_acting(self.values(encoded, team.acts, clock), team.acts), states

    def values(self, encoded: Tensor, acts: Tensor, clock: Tensor) -> Tensor:
        """[T, B, N] the team's value as each agent's token has it."""
        (features,) = self.state.clock([torch.cat([encoded, acts[..., None]], -1)], clock)
        return self.head(features).squeeze(-1)

    def estimate(self, rollout: Batch, obs: Parts, normalize: Callable[[Parts], Parts]) -> ValueEstimate:
        self.hidden = rollout.memory[0]  # the encoder ran in the collector
        return super().estimate(rollout, obs, normalize)

    def inputs(
        self, observed: Observed, obs: Parts, joined: Tensor | None = None
    ) -> tuple[TeamInput, Tensor]:
        return team_input(
            obs, observed.acts, observed.clock, self.network.hidden_size, joined
        ), observed.clock


@POLICY_REGISTRY.register("mat")
class MAT(OnPolicy):
    """The multi-agent transformer: an agent sees all observations, and the actions chosen before its own."""

    Options = MATOptions
    options: MATOptions
    critic: EncoderCritic

    def build_actor_critic(self) -> tuple[TeamNetwork, Critic]:
        learn = self.options.learn
        self.transformer: MultiAgentTransformer = self.networks.actor("in_order")
        critic = self.critics["reward"] = EncoderCritic(self.transformer, self.state, learn.value_norm)
        self.add_optimizer(
            "team", self.add_module("critic", critic), learn.learning_rate, learn.grad_clip_value
        )
        self.add_state("critic_hidden", critic, "hidden", per_copy=True)
        return self.transformer, critic

    def add_cost(self, name: str) -> None:
        Policy.add_cost(self, name)  # its one critic is a head on the actors' encoder

    def actor_loss(self, outputs: list[Tensor], samples: ActorSamples, groups: Sequence[Group]) -> Tensor:
        return self.clipped_loss(outputs, samples, groups, self.options.learn.clip_ratio)

    def learn_from(self, actor_samples: ActorSamples, critic_samples: CriticSamples) -> None:
        learn, (_, clocks) = self.options.learn, critic_samples.inputs
        samples = actor_samples, clocks, critic_samples.target, critic_samples.counted
        for part, clock, target, valued in minibatches(
            samples, self.minibatch_count, learn.epoch_per_collect, self.rng
        ):
            acts = part.inputs.acts
            encoded, _ = self.transformer.encode(part.inputs, part.hidden[0])
            actor_loss = self.actor_loss(
                self.transformer.decode(encoded, part.action, acts), part, self.spec.groups
            )
            error = self.critic.values(encoded, acts, clock) - target
            value_loss = masked_mean(0.5 * error.square(), acting_or_all(acts) & valued)
            loss = actor_loss + learn.value_weight * value_loss
            self.meter.add(value_loss=value_loss, grad_norm=self.descend("team", loss))
