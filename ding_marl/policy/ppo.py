"""MAPPO and IPPO: proximal policy optimisation in which all actors step at once.

actor   maximise  min(r A, clip(r) A) + entropy_weight * H,   r = pi(a | o) / pi_old(a | o)
critic  minimise  (V - G)^2 / 2,                              G = A + V_old, A by GAE
"""

import functools
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ding_marl.config import option
from ding_marl.data import Batch, tree
from ding_marl.envs import Group
from ding_marl.exploration import Sampling
from ding_marl.model import TeamInput, TeamNetwork
from ding_marl.model.build import UserModel
from ding_marl.policy.acting import ActingNetwork
from ding_marl.policy.base import Policy, Update
from ding_marl.policy.chunks import actor_chunks, count_minibatches, minibatches
from ding_marl.policy.critic import Critic, CriticSamples, critic_needs
from ding_marl.policy.optimizer import Optimizer
from ding_marl.policy.pending import PendingDecisions
from ding_marl.policy.rewards import Rewards
from ding_marl.policy.rollout_options import PPOOptions
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.rl.distributions import join, log_prob_and_entropy
from ding_marl.rl.losses import (
    LARGEST_LOG_RATIO,
    clipped_surrogate,
    clipped_value_error,
    masked_mean,
    standardize,
)
from ding_marl.rl.returns import lambda_returns

_ACTOR_METRICS = ("policy_loss", "entropy", "approx_kl", "clip_fraction")


class ActorSamples(NamedTuple):
    """M chunks of L steps."""

    inputs: TeamInput
    hidden: Tensor  # [1, M, N, H] before each chunk
    mask: list[Tensor | None]
    action: list[Tensor]
    log_prob: Tensor  # [L, M, N] when acting
    advantage: Tensor  # [L, M, N]
    counted: Tensor  # [L, M, N] a real decision whose outcome is known


def log_probs(
    outputs: Sequence[Tensor],
    masks: Sequence[Tensor | None],
    actions: Sequence[Tensor],
    groups: Sequence[Group],
) -> tuple[Tensor, Tensor]:
    """The log-probability of each agent's action, and its entropy; both [T, B, N]."""
    pairs = list(
        map(log_prob_and_entropy, outputs, masks, actions, [group.action.branches for group in groups])
    )
    return join([pair[0] for pair in pairs], 2), join([pair[1] for pair in pairs], 2)


def log_ratios(
    outputs: Sequence[Tensor], samples: ActorSamples, groups: Sequence[Group]
) -> tuple[Tensor, Tensor]:
    """[L, M, N] log(pi / pi_old), which is 0 where an agent made no decision, and the entropy."""
    log_prob, entropy = log_probs(outputs, samples.mask, samples.action, groups)
    return torch.where(samples.counted, log_prob - samples.log_prob, 0.0).clamp(
        max=LARGEST_LOG_RATIO
    ), entropy


def actor_loss(
    outputs: Sequence[Tensor],
    samples: ActorSamples,
    groups: Sequence[Group],
    clip: float,
    entropy_weight: float,
) -> tuple[Tensor, list[float]]:
    """The loss, and the values of `_ACTOR_METRICS`."""
    log_ratio, entropy = log_ratios(outputs, samples, groups)
    ratio = log_ratio.exp()
    policy_loss = -masked_mean(clipped_surrogate(ratio, samples.advantage, clip), samples.counted)
    entropy = masked_mean(entropy, samples.counted)
    with torch.no_grad():
        divergence = masked_mean(ratio - 1 - log_ratio, samples.counted)
        clipped = masked_mean(((ratio - 1).abs() > clip).float(), samples.counted)
        metrics = torch.stack([policy_loss, entropy, divergence, clipped]).tolist()
    return policy_loss - entropy_weight * entropy, metrics


class PPO(Policy):
    action_kinds = ("discrete", "multi_discrete", "continuous")
    default_n_sample = 1024

    def build(self, model: UserModel | None) -> dict[str, nn.Module]:
        options, spec = self.options, self.spec
        self.model, actor, self.critic = self.build_actor_critic(model)
        self.acting = ActingNetwork(spec, actor, options.obs_norm)
        self.exploration = Sampling()
        self.rewards = Rewards(spec.agent_num, self.own_rewards, options.learn.value_norm)
        self.pending = PendingDecisions(spec)
        self._metrics: dict[str, list[float]] = defaultdict(list)
        return {"acting": self.acting, "critic": self.critic, "rewards": self.rewards}

    def build_actor_critic(self, given: UserModel | None) -> tuple[nn.Module, TeamNetwork, Critic]:
        """The model as its user knows it, and its two halves."""
        kind = "local" if self.own_rewards else self.options.critic
        model, actor, critic = self.build_networks(
            given, critic=kind, critic_inputs=critic_needs(self.spec, self.state, kind)
        )
        width = self.spec.agent_num if self.own_rewards else len(critic.seats)
        return (
            model,
            actor,
            Critic(critic, self.state, width, self.own_rewards, self.options.learn.value_norm),
        )

    def prepare_to_learn(self) -> None:
        learn, actors = self.options.learn, self.actor_networks()
        self.fuse(self.modules, *actors.values())
        self.prepare_critic(learn.critic_learning_rate or learn.learning_rate)
        for name, network in actors.items():
            self.optimizers[name] = Optimizer(
                network.parameters(), learn.learning_rate, learn.grad_clip_value
            )

    def prepare_critic(self, learning_rate: float) -> None:
        """Call after `fuse`."""
        clip = self.options.learn.grad_clip_value
        self.optimizers["critic"] = Optimizer(self.critic.parameters(), learning_rate, clip)
        # A second thread can take the critic if both are in kernels and they share no weights.
        fused = self.critic.network.fused and getattr(self.acting.network, "fused", None)
        self._side_by_side = bool(fused) and set(self.critic.parameters()).isdisjoint(
            self.acting.parameters()
        )

    def actor_networks(self) -> dict[str, TeamNetwork]:
        """The actors that have an optimiser each."""
        return {"actor": self.acting.network}

    def update(self, batch: Batch) -> Update:
        self._metrics.clear()
        learn = self.options.learn
        self.minibatch_count = count_minibatches(int(batch.steps.valid.sum()), learn.batch_size)
        actor_samples, critic_samples = self.prepare(batch)
        self.learn_from(actor_samples, critic_samples)
        metrics = {name: fmean(self._metrics[name]) for name in sorted(self._metrics)}
        chunks = actor_samples.counted.shape[1]
        return Update(metrics, learn.epoch_per_collect * min(self.minibatch_count, chunks))

    def learn_from(self, actor_samples: ActorSamples, critic_samples: CriticSamples) -> None:
        critic_rng = np.random.default_rng(self.rng.integers(2**63))
        jobs = (
            lambda: self.update_actors(actor_samples),
            lambda: self.update_critic(critic_samples, critic_rng),
        )
        if not self._side_by_side:
            for job in jobs:
                job()
        else:
            from ding_marl.model.kernels.threads import run_parts

            run_parts(lambda part: jobs[part](), len(jobs))

    @torch.no_grad()
    def prepare(self, batch: Batch) -> tuple[ActorSamples, CriticSamples]:
        """Estimate advantages, and cut the rollout into chunks."""
        options, critic = self.options, self.critic
        if self.own_rewards:
            batch = self.pending.prepend(batch)
        observed, steps = batch.observed, batch.steps
        obs = self.acting.normalize(observed.obs)
        estimate = critic.estimate(batch, obs, self.acting.normalize)

        # The team has a value at every step, but an agent on its own reward only where it decides.
        valid = steps.valid[..., None]
        decides = observed.acts if self.own_rewards else torch.ones_like(observed.acts[..., :1])
        signal = [each.expand_as(estimate.value) for each in self.rewards(steps)]
        returns, known = lambda_returns(
            signal[0],
            estimate.next_value,
            signal[1],
            signal[2],
            (decides[1:] & valid).expand_as(signal[0]),
            options.learn.discount_factor,
            options.collect.gae_lambda,
        )
        valued = decides[:-1] & valid & known
        decided_at = self.pending.keep(batch, decides[:-1] & valid & ~known) if self.own_rewards else None
        critic.carry_on(estimate, decided_at)
        advantage = returns - estimate.value
        self.note(value_mean=masked_mean(estimate.value, valued), return_mean=masked_mean(returns, valued))
        if options.learn.adv_norm:
            advantage = standardize(advantage, valued)

        acts, unroll_len = observed.acts[:-1], options.collect.unroll_len
        log_prob, _ = log_probs(
            batch.output or [], tree.index(observed.mask, slice(-1)), steps.action, self.spec.groups
        )
        chunks = actor_chunks(batch, obs, unroll_len, log_prob, advantage.expand_as(acts), acts & valued)
        return ActorSamples(*chunks), critic.samples(estimate, returns, valued, unroll_len)

    def update_actors(self, samples: ActorSamples) -> None:
        self.improve(self.acting.network, self.optimizers["actor"], samples, self.spec.groups)

    def improve(
        self, network: TeamNetwork, optimizer: Optimizer, samples: ActorSamples, groups: Sequence[Group]
    ) -> None:
        """Take every epoch's steps on the clipped objective."""
        learn = self.options.learn
        annealing = learn.annealing(self.env_step)
        for part in minibatches(samples, self.minibatch_count, learn.epoch_per_collect, self.rng):
            loss = self.clipped_loss(network(part.inputs, part.hidden[0])[0], part, groups)
            self.note(actor_grad_norm=optimizer.step(loss, annealing))

    def clipped_loss(self, outputs: list[Tensor], samples: ActorSamples, groups: Sequence[Group]) -> Tensor:
        """The actors' loss, with its entropy bonus. Notes its metrics."""
        learn = self.options.learn
        weight = learn.annealing(self.env_step) * learn.entropy_weight
        loss, metrics = self._actor_loss(outputs, samples, groups, weight)
        self.note(**dict(zip(_ACTOR_METRICS, metrics)))
        return loss

    def _actor_loss(
        self, outputs: list[Tensor], samples: ActorSamples, groups: Sequence[Group], entropy_weight: float
    ) -> tuple[Tensor, list[float]]:
        clip = self.options.learn.clip_ratio
        plain = functools.partial(actor_loss, outputs, samples, groups, clip, entropy_weight)
        if not self.fused or len(groups) > 1 or groups[0].action.kind != "discrete":
            return plain()
        from ding_marl.model.kernels.ppo_loss import categorical_ppo_loss

        others = (samples.action[0], samples.log_prob, samples.advantage, samples.counted)
        return categorical_ppo_loss(
            outputs[0], samples.mask[0], others, clip, entropy_weight, lambda: plain()[0]
        )

    def update_critic(self, samples: CriticSamples, rng: np.random.Generator) -> None:
        learn = self.options.learn
        for part in minibatches(samples, self.minibatch_count, learn.epoch_per_collect, rng):
            value, _ = self.critic(part.inputs, part.hidden[0])
            loss = masked_mean(
                clipped_value_error(value, part.old_value, part.target, learn.value_clip), part.counted
            )
            self.note(
                value_loss=loss,
                critic_grad_norm=self.optimizers["critic"].step(loss, learn.annealing(self.env_step)),
            )

    def updates_per_iteration(self, steps: int) -> int:
        learn = self.options.learn
        return learn.epoch_per_collect * count_minibatches(steps, learn.batch_size)

    def note(self, **metrics: Tensor | float) -> None:
        for name, value in metrics.items():
            self._metrics[name].append(value.item() if isinstance(value, Tensor) else value)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "critic_hidden": self.critic.hidden,
            "pending": self.pending.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        hidden = state["critic_hidden"]
        self.critic.hidden = None if hidden is None else torch.tensor(hidden, device=self.device)
        self.pending.load_state_dict([torch.tensor(array, device=self.device) for array in state["pending"]])


class MAPPOOptions(PPOOptions):
    critic: Literal["team", "per_agent"] = option(
        "team", "One critic of the global state for the team, or one for each agent."
    )


@POLICY_REGISTRY.register("mappo")
class MAPPO(PPO):
    """PPO on the team's reward, with a critic that sees the global state (Yu et al., 2022)."""

    Options = MAPPOOptions


class IPPOOptions(PPOOptions):
    share_params: bool = option(False, "Agents with equal spaces use one actor and one critic.")


@POLICY_REGISTRY.register("ippo")
class IPPO(PPO):
    """Independent PPO: each agent on its own reward, with a critic of its own observation."""

    Options = IPPOOptions
    own_rewards = True
