"""Policy gradients on fresh rollouts, with advantages from critics of the state.

critic  minimise  (V - G)^2 / 2,   G = A + V_old, A by GAE
actor   each algorithm's own step on A. The clipped one is to
        maximise  min(r A, clip(r) A) + entropy_weight * H,   r = pi(a | o) / pi_old(a | o)
"""

import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ding_marl.config import Options, option
from ding_marl.data import Batch, tree
from ding_marl.envs import Group
from ding_marl.errors import ConfigError, RunError
from ding_marl.exploration import Sampling
from ding_marl.model import TeamInput, TeamNetwork
from ding_marl.model.role import CriticKind
from ding_marl.model.team import AutoregressiveNetwork
from ding_marl.policy.base import Behavior, Policy, Update, cost_key
from ding_marl.policy.on_policy.critic import Critic, CriticSamples, FurtherReward
from ding_marl.policy.options import CollectOptions, LearnOptions, PolicyOptions
from ding_marl.policy.parts.chunks import actor_chunks, count_minibatches, minibatches
from ding_marl.policy.parts.pending import PendingDecisions
from ding_marl.rl import lambda_returns
from ding_marl.rl.distributions import join, log_prob_and_entropy
from ding_marl.rl.losses import (
    LARGEST_LOG_RATIO,
    clipped_surrogate,
    clipped_value_error,
    explained_variance,
    floor_shortfall,
    masked_mean,
    signalling,
    standardize,
)

_ACTOR_METRICS = ("policy_loss", "entropy", "approx_kl", "clip_fraction")
_FLOOR_WEIGHT, _SIGNALLING_WEIGHT = 0.3, 0.2  # beside advantages whose deviation is 1
_SIGNALLING_FADE = 8  # a message that is of use soon pays for itself, and any other must be free to go


class OnPolicyLearnOptions(LearnOptions):
    learning_rate: float = option(1e-3, "Of the actors.", gt=0)
    epoch_per_collect: int = option(4, "Passes over each rollout.", ge=1)
    batch_size: int = option(256, "Steps in a minibatch, evened out to divide the rollout.", ge=1)
    entropy_weight: float = option(0.01, "Of the entropy bonus.", ge=0)
    adv_norm: bool = option(True, "Standardise each rollout's advantages.")
    grad_clip_value: float | None = option(0.5, "The largest gradient norm.", gt=0)

    def for_critics(self) -> tuple[float, float | None]:
        """Their learning rate, and the clip of their loss."""
        return self.learning_rate, None


class PPOLearnOptions(OnPolicyLearnOptions):
    critic_learning_rate: float | None = option(None, "Of the critics. Default: the actors'.", gt=0)
    clip_ratio: float = option(0.2, "How far from 1 a probability ratio is rewarded for moving.", gt=0)
    probability_floor: float = option(
        0.0,
        "Each legal choice is pulled up to this share of its probability in a uniform draw, so that it is "
        "still tried. `anneal` lowers it.",
        ge=0,
        lt=1,
    )
    speakers: list[str | int] = option(
        [],
        "Agents whose discrete choices are messages. They, and those with equal spaces, get a bonus for "
        "saying different things of different sights. With `anneal` it lasts for about a quarter of the "
        "budget.",
    )
    value_clip: float | None = option(
        None, "How far from its old prediction a critic is rewarded for moving.", gt=0
    )

    def for_critics(self) -> tuple[float, float | None]:
        return self.critic_learning_rate or self.learning_rate, self.value_clip


class GAECollectOptions(CollectOptions):
    gae_lambda: float = option(0.9, "0 trusts the critic fully, and 1 not at all.", ge=0, le=1)
    noise_correlation: float = option(
        0.0,
        "Between the noises of a continuous action in successive steps, while collecting. Above 0, a push "
        "in one direction lasts longer.",
        ge=0,
        lt=1,
    )
    shared_noise_steps: int = option(
        0,
        "Until this step, agents with equal spaces sometimes draw their discrete actions with the same "
        "noise, and so try things together. At first that is on half of the steps.",
        ge=0,
    )


class OnPolicyOptions(PolicyOptions):
    learn: OnPolicyLearnOptions = option({}, "")
    collect: GAECollectOptions = option({}, "")

    def critic_kind(self) -> CriticKind:
        return "team"


class CriticChoice(Options):
    """List it before the other base."""

    critic: Literal["team", "per_agent", "local"] = option(
        "team",
        "One critic of the global state for the team, or one for each agent. With `local`, agents with equal "
        "spaces share a critic of the team's reward, which reads each one's own observation.",
    )

    def critic_kind(self) -> CriticKind:
        return self.critic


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


def ppo_loss(
    outputs: Sequence[Tensor],
    samples: ActorSamples,
    groups: Sequence[Group],
    clip: float,
    entropy_weight: Tensor | float,
) -> tuple[Tensor, Tensor]:
    """The loss, and the values of `_ACTOR_METRICS`."""
    log_ratio, entropy = log_ratios(outputs, samples, groups)
    ratio = log_ratio.exp()
    policy_loss = -masked_mean(clipped_surrogate(ratio, samples.advantage, clip), samples.counted)
    entropy = masked_mean(entropy, samples.counted)
    with torch.no_grad():
        divergence = masked_mean(ratio - 1 - log_ratio, samples.counted)
        clipped = masked_mean(((ratio - 1).abs() > clip).float(), samples.counted)
        metrics = torch.stack([policy_loss, entropy, divergence, clipped])
    return policy_loss - entropy_weight * entropy, metrics


class OnPolicy(Policy):
    """Variants replace `advantages` or `actor_loss`, and may `add_critic` in `build`."""

    Options: ClassVar[type[Any]] = OnPolicyOptions
    options: OnPolicyOptions

    def build(self) -> Behavior:
        collect = self.options.collect
        if isinstance(collect, GAECollectOptions) and not any(g.action.continuous for g in self.spec.groups):
            collect.refuse_unused("no agent has continuous actions", "noise_correlation")
        self.critics: dict[str, Critic] = {}
        self._further: dict[str, FurtherReward] = {}
        self._speaking = _speaking_groups(getattr(self.options.learn, "speakers", ()), self.spec.groups)
        actor, self.critic = self.build_actor_critic()
        if isinstance(collect, GAECollectOptions) and (
            isinstance(actor, AutoregressiveNetwork) or any(g.action.continuous for g in self.spec.groups)
        ):
            collect.refuse_unused("actions are continuous, or are chosen in order", "shared_noise_steps")
        self.pending = PendingDecisions(self.spec)
        self.add_state("pending", self.pending, "held", per_copy=True)
        return Behavior(actor, Sampling())

    def build_actor_critic(self) -> tuple[TeamNetwork, Critic]:
        actor = self.networks.actor("policy")
        self.add_actor_optimizers(actor)
        return actor, self._add_critic("reward")

    def add_actor_optimizers(self, actor: TeamNetwork) -> None:
        self.add_optimizer(
            "actor", actor, self.options.learn.learning_rate, self.options.learn.grad_clip_value
        )

    def add_critic(self, name: str, reward: Callable[[Batch], Tensor]) -> None:
        """A further critic, of what `reward` gives for a rollout: [T, B], or for own rewards [T, B, N]."""
        if not hasattr(self, "critics"):
            raise ConfigError("In build(), call super().build() before add_critic.")
        if name in self.critics or "." in name:
            raise ConfigError(f"A critic cannot be called '{name}'. Choose a new name that has no dot.")
        self._add_critic(name)
        self._further[name] = FurtherReward(name, reward)
        self.add_state(f"held_{name}", self._further[name], "held", per_copy=True)

    def add_cost(self, name: str) -> None:
        self.add_critic(cost_key(name), lambda rollout: rollout.steps.info[name])  # type: ignore[index]

    def update(self, batch: Batch) -> Update:
        learn = self.options.learn
        self.minibatch_count = count_minibatches(int(batch.steps.valid.sum()), learn.batch_size)
        actor_samples, critic_samples = self.prepare(batch)
        # Beside imitation only the critics learn: the actions are partly the teacher's, and the steps noisy.
        if self.env_step >= self.imitates_until:
            self.learn_from(actor_samples, critic_samples.pop("reward"))
        for name, samples in critic_samples.items():
            self.update_critic(name, samples, self.rng)
        chunks = actor_samples.counted.shape[1]
        return Update(self.meter.take(), learn.epoch_per_collect * min(self.minibatch_count, chunks))

    @torch.no_grad()
    def prepare(self, rollout: Batch) -> tuple[ActorSamples, dict[str, CriticSamples]]:
        """Estimate advantages, and cut the rollout into chunks."""
        batch = self.pending.prepend(rollout) if self.own_rewards else rollout
        observed, steps, collect = batch.observed, batch.steps, self.options.collect
        obs, valid = self.acting.normalize(observed.obs), steps.valid[..., None]
        # The team has a value at every step, but an agent on its own reward only where it decides.
        decides = observed.acts if self.own_rewards else torch.ones_like(observed.acts[..., :1])
        reward, terminated, truncated = self.rewards(steps)
        advantages, critic_samples, decided_at = {}, {}, None
        for name, critic in self.critics.items():
            further = self._further.get(name)
            paid = reward if further is None else further.read(rollout, reward.shape)
            estimate = critic.estimate(batch, obs, self.acting.normalize)
            shape = estimate.value.shape
            returns, known = self.backend.faster(lambda_returns)(
                paid.expand(shape),
                estimate.next_value,
                terminated.expand(shape),
                truncated.expand(shape),
                (decides[1:] & valid).expand(shape),
                self.options.learn.discount_factor,
                collect.gae_lambda,
            )
            valued = decides[:-1] & valid & known
            if further is not None:
                further.hold(paid, decided_at)
            elif self.own_rewards:
                decided_at = self.pending.keep(batch, decides[:-1] & valid & ~known)
            critic.keep_state(estimate, decided_at)
            advantages[name] = returns - estimate.value
            critic_samples[name] = critic.samples(estimate, returns, valued, collect.unroll_len)
            self._note(
                name,
                value_mean=masked_mean(estimate.value, valued),
                return_mean=masked_mean(returns, valued),
                explained_variance=explained_variance(estimate.value, returns, valued),
            )

        acts, advantage = observed.acts[:-1], self.advantages(batch, advantages)
        if advantage.shape not in (acts.shape, valid.shape):
            raise RunError(
                f"advantages() gave shape {tuple(advantage.shape)}. Give {tuple(valid.shape)} or "
                f"{tuple(acts.shape)}."
            )
        for name, price in self.multipliers.items():
            advantage = advantage - price * advantages[cost_key(name)]
        if self.options.learn.adv_norm:
            advantage = standardize(*torch.broadcast_tensors(advantage, valued))
        log_prob, _ = log_probs(
            batch.output or [], tree.index(observed.mask, slice(-1)), steps.action, self.spec.groups
        )
        chunks = actor_chunks(
            batch, obs, collect.unroll_len, log_prob, advantage.expand_as(acts), acts & valued
        )
        return ActorSamples(*chunks), critic_samples

    def advantages(self, batch: Batch, by_critic: dict[str, Tensor]) -> Tensor:
        """What the actors follow, [T, B, 1] or [T, B, N], from each critic's advantage in its own units."""
        return by_critic["reward"]

    def learn_from(self, actor_samples: ActorSamples, critic_samples: CriticSamples) -> None:
        critic_rng = np.random.default_rng(self.rng.integers(2**63))
        self.backend.run_independent(
            (self.acting.network, lambda: self.update_actors(actor_samples)),
            (self.critic.network, lambda: self.update_critic("reward", critic_samples, critic_rng)),
            in_turn=not type(self).__module__.startswith("ding_marl."),  # a user's hooks may read the critic
        )

    def update_actors(self, samples: ActorSamples) -> None:
        self.improve(self.acting.network, "actor", samples, self.spec.groups)

    def improve(
        self, network: TeamNetwork, optimizer: str, samples: ActorSamples, groups: Sequence[Group]
    ) -> None:
        """Take every epoch's steps on `actor_loss`."""
        epochs = self.options.learn.epoch_per_collect
        for part in minibatches(samples, self.minibatch_count, epochs, self.rng):
            self.taped(self._step_actors, network, optimizer, part, groups)

    def _step_actors(
        self, network: TeamNetwork, optimizer: str, part: ActorSamples, groups: Sequence[Group]
    ) -> None:
        loss = self.actor_loss(network(part.inputs, part.hidden[0])[0], part, groups)
        self.meter.add(actor_grad_norm=self.descend(optimizer, loss))

    @abstractmethod
    def actor_loss(self, outputs: list[Tensor], samples: ActorSamples, groups: Sequence[Group]) -> Tensor:
        """The scalar that the actors of `groups` descend, from their `outputs` [L, M, n, O] on `samples`."""

    def clipped_loss(
        self, outputs: list[Tensor], samples: ActorSamples, groups: Sequence[Group], clip: float
    ) -> Tensor:
        """PPO's loss, with its entropy bonus, its floor and the speakers' bonus. Logs its metrics."""
        learn = self.options.learn
        entropy_weight = self.fresh(lambda: self.annealing * learn.entropy_weight)
        arguments = outputs, samples, groups, clip, entropy_weight
        loss, metrics = self.backend.ppo_loss(functools.partial(ppo_loss, *arguments), *arguments)
        self.meter.add(**dict(zip(_ACTOR_METRICS, metrics)))
        if self._speaking:
            loss = self._with_signalling(loss, outputs, samples, groups)
        if not (isinstance(learn, PPOLearnOptions) and learn.probability_floor):
            return loss
        floor = self.fresh(lambda: self.annealing * learn.probability_floor)
        shortfalls = [
            floor_shortfall(output, mask, group.action.branches, floor)
            if group.action.branches
            else torch.zeros_like(output[..., 0])
            for output, mask, group in zip(outputs, samples.mask, groups)
        ]
        return loss + _FLOOR_WEIGHT * masked_mean(join(shortfalls, 2), samples.counted)

    def _with_signalling(
        self, loss: Tensor, outputs: list[Tensor], samples: ActorSamples, groups: Sequence[Group]
    ) -> Tensor:
        weight = self.fresh(lambda: self.annealing**_SIGNALLING_FADE * _SIGNALLING_WEIGHT)
        counted = samples.counted.split([output.shape[2] for output in outputs], 2)
        for output, mask, group, own in zip(outputs, samples.mask, groups, counted):
            if group in self._speaking:
                told = signalling(output, mask, group.action.branches, own).sum() / samples.counted.shape[2]
                loss = loss - weight * told
        return loss

    def update_critic(self, name: str, samples: CriticSamples, rng: np.random.Generator) -> None:
        for part in minibatches(samples, self.minibatch_count, self.options.learn.epoch_per_collect, rng):
            self.taped(self._step_critic, name, part, rng=rng)

    def _step_critic(self, name: str, part: CriticSamples) -> None:
        _, clip = self.options.learn.for_critics()
        value, _ = self.critics[name](part.inputs, part.hidden[0])
        loss = masked_mean(clipped_value_error(value, part.old_value, part.target, clip), part.counted)
        self._note(name, value_loss=loss, critic_grad_norm=self.descend(_saved_as(name), loss))

    def updates_per_iteration(self, steps: int) -> int:
        learn = self.options.learn
        return learn.epoch_per_collect * count_minibatches(steps, learn.batch_size)

    def _add_critic(self, name: str) -> Critic:
        learn, key = self.options.learn, _saved_as(name)
        kind = "local" if self.own_rewards else self.options.critic_kind()
        network = self.networks.critic(kind, for_team=kind == "local" and not self.own_rewards)
        self.critics[name] = critic = Critic.around(network, self.state, kind == "local", learn.value_norm)
        self.add_optimizer(key, self.add_module(key, critic), learn.for_critics()[0], learn.grad_clip_value)
        self.add_state(f"{key}_hidden", critic, "hidden", per_copy=True)
        return critic

    def _note(self, critic: str, **metrics: Any) -> None:
        prefix = "" if critic == "reward" else f"{critic}/"
        self.meter.add(**{prefix + name: value for name, value in metrics.items()})


def _speaking_groups(speakers: Sequence[str | int], groups: Sequence[Group]) -> list[Group]:
    able = {str(agent): group for group in groups if group.action.branches for agent in group.agents}
    if unable := [name for name in speakers if str(name) not in able]:
        raise ConfigError(
            f"policy.learn.speakers names {unable}, but the agents with discrete choices are {list(able)}. "
            "Name some of those."
        )
    return [able[str(name)] for name in speakers]


def _saved_as(critic: str) -> str:
    return "critic" if critic == "reward" else f"critic_{critic}"
