"""Q-learning from replayed episodes, in which the agents' values are joined into the team's.

    target  y = r + discount * ((1 - lambda) * Q_tot'(s', a') + lambda * y'),   a' = argmax Q(o', .)
    loss    mean over valid steps of (Q_tot(s, a) - y)^2

A prime on Q marks the target networks.
"""

from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
from pydantic import model_validator
from torch import Tensor

from ding_marl.config import Component, Options, choice, option
from ding_marl.data import Batch, tree
from ding_marl.errors import ConfigError, RunError
from ding_marl.exploration import EpsilonOptions, Exploration
from ding_marl.model import TeamInput, TeamNetwork
from ding_marl.model.inputs import TeamAsSet
from ding_marl.model.layers import Encoder
from ding_marl.model.mixers import TeamState, TeamValue, best_actions
from ding_marl.policy.base import Behavior, Policy, Update
from ding_marl.policy.options import CollectOptions
from ding_marl.policy.parts.replay import OffPolicyLearnOptions, OffPolicyOptions, ReplayOtherOptions
from ding_marl.registry import EXPLORATION_REGISTRY, MIXER_REGISTRY, MODEL_REGISTRY
from ding_marl.rl.normalizers import ValueNormalizer
from ding_marl.rl.returns import closes_after, lambda_returns


class QLearnOptions(OffPolicyLearnOptions):
    learning_rate: float = option(1e-3, "Of the agent networks and the mixer.", gt=0)
    optimizer: Literal["adam", "rmsprop"] = option("adam", "RMSprop has alpha 0.99; both have epsilon 1e-5.")
    td_lambda: float = option(0.3, "0 gives one-step targets, and 1 whole returns.", ge=0, le=1)
    grad_clip_value: float | None = option(10.0, "The largest gradient norm.", gt=0)
    reward_norm: bool = option(False, "Standardise rewards. This changes the task if episodes can end early.")
    double_q: bool = option(
        True, "The online network picks the next action, and the target network values it."
    )

    def standardizes_rewards(self) -> bool:
        return self.reward_norm


class QCollectOptions(CollectOptions):
    unroll_len: int = option(
        50, "Episodes up to this long are replayed whole, and longer ones in chunks of it.", ge=1
    )


class QExplorationOptions(Options):
    exploration: Component = choice(EXPLORATION_REGISTRY, "eps_greedy")
    eps: EpsilonOptions = option({}, "")

    @model_validator(mode="after")
    def _no_unused(self) -> Self:
        if not self._uses_epsilon() and self.eps != EpsilonOptions():
            raise ValueError(
                f"'eps' is set but unused, because the exploration is {self.exploration.type}. Remove it"
            )
        return self

    def make_exploration(self) -> Exploration:
        schedule = [self.eps] if self._uses_epsilon() else []
        return EXPLORATION_REGISTRY.build(self.exploration.type, *schedule, **self.exploration.arguments())

    def _uses_epsilon(self) -> bool:
        return getattr(EXPLORATION_REGISTRY.get(self.exploration.type), "uses_epsilon", False)


class QOtherOptions(ReplayOtherOptions, QExplorationOptions):
    pass


class QOptions(OffPolicyOptions):
    last_action: bool = option(False, "Give each agent its own last action as an input.")
    model: Component = choice(MODEL_REGISTRY, "q_agent")
    learn: QLearnOptions = option({}, "")
    collect: QCollectOptions = option({}, "")
    other: QOtherOptions = option({}, "")


class Unrolled(NamedTuple):
    """A replayed batch, and what the online agents make of it."""

    batch: Batch
    inputs: TeamInput  # [T + 1, B]
    hidden: Tensor  # [B, N, H] before the first row
    q: list[Tensor]  # per group [T + 1, B, n, A]
    now: TeamState  # where each of the T actions was taken
    next: TeamState  # where it led

    @property
    def q_now(self) -> list[Tensor]:
        return tree.index(self.q, slice(-1))

    @property
    def q_next(self) -> list[Tensor]:
        return tree.index(self.q, slice(1, None))

    @property
    def then(self) -> TeamState:
        """The name of `next` in 0.1.0."""
        return self.next


class QLearning(Policy):
    """Variants replace `build_value`, `next_value` or `loss`."""

    Options: ClassVar[type[Any]] = QOptions
    options: QOptions
    action_kinds = ("discrete", "multi_discrete")
    default_n_sample = 128
    imagined_steps = 1_200_000  # its updates cost less than an actor-critic's
    score_unit = 0.1

    def build(self) -> Behavior:
        options, learn = self.options, self.options.learn
        agents = self.networks.actor("q", options.last_action)
        scale = ValueNormalizer(self.rewards.width, 0.99, learn.value_norm)
        self.online = self.add_module("online", self.build_value(agents, scale))
        self._follower = self.add_target(self.online, learn)
        self.target = self._follower.network
        self._mixes_by_state = any(getattr(each, "state_encoder", None) for each in self.online.modules())
        self.add_optimizer("q", self.online, learn.learning_rate, learn.grad_clip_value, learn.optimizer)
        return Behavior(agents, options.other.make_exploration(), options.last_action)

    def build_value(self, agents: TeamNetwork, scale: ValueNormalizer) -> Any:
        """The module that is trained. It has the attributes of a `TeamValue`."""
        return TeamValue(self.spec.groups, agents, None, None, scale)

    def mixed(self, options: Component, agents: TeamNetwork, scale: ValueNormalizer) -> TeamValue:
        shape, arguments = self.state.shape, options.arguments()
        if options.type == "attention":
            if not isinstance(self.state, TeamAsSet):
                raise ConfigError(
                    "The attention mixer reads the team as a set. Set policy.entities.use=true."
                )
            shape, arguments["token_size"] = self.state.with_agents_kept(), shape.attention.width
        encoder = Encoder(shape)
        mixer = MIXER_REGISTRY.build(options.type, self.spec.agent_num, encoder.output_size, **arguments)
        return TeamValue(
            self.spec.groups, agents, mixer, encoder if getattr(mixer, "uses_state", True) else None, scale
        )

    def update(self, batch: Batch) -> Update:
        errors = self.taped(self._learn, batch)
        self._follower.update(self.env_step)
        return Update(self.meter.take(), errors=errors)

    def _learn(self, batch: Batch) -> Tensor:
        """Take a gradient step. Gives each sequence's mean absolute error."""
        scale, seen = self.online.scale, self.unroll(batch)
        with torch.no_grad():
            target, counted = self.targets(batch, self.target.scale.denormalize(self.next_value(seen)))
            self.update_scale(target, counted)
            share = counted / counted.sum().clamp(min=1)  # of each decision in a mean
            target = torch.where(counted, target, 0.0)
            goal = torch.where(counted, scale.normalize(target), 0.0)

        value, losses = self.loss(seen, goal)
        for name, each in [("value", value), *losses.items()]:
            if each.shape not in (goal.shape, ()):  # it would broadcast in silence
                raise RunError(
                    f"From loss(), '{name}' has shape {tuple(each.shape)}. Give it that of `goal`, "
                    f"{tuple(goal.shape)}."
                )
        terms = {name: (loss * (share * batch.weight[:, None])).sum() for name, loss in losses.items()}
        first, *others = terms.values()
        grad_norm = self.descend("q", sum(others, first))

        value = value.detach()
        error = (value - goal).abs_().mul_(counted)
        means = (torch.stack([error * scale.deviation, scale.denormalize(value), target]) * share).sum(
            (1, 2, 3)
        )
        self.meter.add(**dict(zip(("td_error_abs", "q_taken_mean", "target_mean"), means)))
        self.meter.add(**terms, grad_norm=grad_norm)
        return error.sum((0, 2)) / counted.sum((0, 2)).clamp(min=1)

    def update_scale(self, target: Tensor, counted: Tensor) -> None:
        self.online.scale.update(target, counted)

    def loss(self, seen: Unrolled, goal: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The value of the actions taken, and the named terms of the loss. All are [T, B, K], normalised."""
        value = self.online(seen.q_now, seen.batch.steps.action, seen.now)
        return value, {"loss": (value - goal).square()}

    def next_value(self, seen: Unrolled) -> Tensor:
        """[T, B, K] the target networks' normalised value of what each step led to."""
        target_q = tree.index(self.target.agents(seen.inputs, seen.hidden)[0], slice(1, None))
        choosing_q = seen.q_next if self.options.learn.double_q else target_q
        return self.target(target_q, best_actions(self.spec.groups, choosing_q, seen.next.mask), seen.next)

    def targets(self, batch: Batch, next_value: Tensor) -> tuple[Tensor, Tensor]:
        """[T, B, K] each decision's target, and whether it is learned from in this batch."""
        learn, valid = self.options.learn, batch.steps.valid[..., None]
        acts = batch.observed.acts if self.own_rewards else batch.observed.acts.any(-1, keepdim=True)
        reward, terminated, truncated = self.rewards(batch.steps)
        next_decides = acts[1:] & valid
        target, known = self.backend.faster(lambda_returns)(
            reward, next_value, terminated, truncated, next_decides, learn.discount_factor, learn.td_lambda
        )
        counted = acts[:-1] & valid & known
        if batch.burn_in.any():  # a decision is learned in the one chunk where its outcome becomes known
            counted &= closes_after(terminated | truncated | next_decides, batch.burn_in)
        return target, counted

    def unroll(self, batch: Batch) -> Unrolled:
        acting, observed, acts = self.acting, batch.observed, batch.observed.acts
        obs = acting.normalize(observed.obs)
        everywhere = TeamState(
            observed.mask, acts, self.state(observed, obs) if self._mixes_by_state else None
        )
        inputs, hidden = acting.replayed_inputs(batch, obs)
        q, _ = acting.network(inputs, hidden)
        return Unrolled(
            batch,
            inputs,
            hidden,
            q,
            tree.index(everywhere, slice(-1)),
            tree.index(everywhere, slice(1, None)),
        )
