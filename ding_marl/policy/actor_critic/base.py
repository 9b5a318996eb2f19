"""What MADDPG, MATD3, MASAC and HASAC share: actors that climb the team's critics of the joint action.

    target  y = r_0 + discount * r_1 + ... + discount^n * V'(s_n)
    loss    mean over decisions and critics of (Q_k(s, a) - y)^2

Each algorithm supplies V' and its actors' step.
"""

import itertools
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor

from ding_marl.config import Component, choice, option
from ding_marl.data import Batch, tree
from ding_marl.envs import Group
from ding_marl.envs.codec import leaves
from ding_marl.exploration import Exploration
from ding_marl.model import TeamNetwork
from ding_marl.model.auxiliary import collecting_losses
from ding_marl.model.maqac import JointCritics, Squashed
from ding_marl.model.shapes import OutputShape
from ding_marl.model.tape import each_time
from ding_marl.policy.actor_critic.replayed_rows import Rows, pick, rows_at
from ding_marl.policy.base import Behavior, Policy, Update
from ding_marl.policy.parts.replay import OffPolicyLearnOptions, TransitionOptions
from ding_marl.policy.parts.target import Target
from ding_marl.registry import MODEL_REGISTRY
from ding_marl.rl.distributions import one_hot
from ding_marl.rl.returns import NStep, n_step_returns


class CentralQLearnOptions(OffPolicyLearnOptions):
    learning_rate: float = option(1e-3, "Of the actors.", gt=0)
    critic_learning_rate: float = option(3e-3, "Of the critics.", gt=0)
    update_per_collect: int = option(8, "Gradient steps of the critics in an iteration.", ge=1)
    batch_size: int = option(256, "Steps in a gradient step; with recurrent chunks, on average.", ge=1)
    actor_update_freq: int = option(1, "Actors and targets move once in so many steps of the critics.", ge=1)
    grad_clip_value: float | None = option(10.0, "The largest gradient norm.", gt=0)
    value_ceiling: bool = option(
        False, "Keep the values in targets below what the highest reward so far would earn at every step."
    )

    @model_validator(mode="after")
    def _ceiling_is_finite(self) -> Self:
        if self.discount_factor == 1:
            self.refuse_unused("discount_factor is 1", "value_ceiling")
        return self


class CentralQOptions(TransitionOptions):
    model: Component = choice(MODEL_REGISTRY, "maqac")
    learn: CentralQLearnOptions = option({}, "")


class Samples(NamedTuple):
    """The R decisions of a replayed batch."""

    rows: Rows
    action: Tensor  # [R, A] the joint action taken
    target: Tensor  # [R]
    item: Tensor  # [R] the column of the batch that each came from
    cost_targets: dict[str, Tensor]  # [R] of each cost's negative


class CostCritics(NamedTuple):
    """They value a cost's negative, so that the lowest of them is the most cautious."""

    key: str  # of their optimiser
    online: Any
    target: Any


class _Fit(NamedTuple):
    features: Tensor  # [K, R, W]
    value: Tensor  # [K, R] normalised
    error: Tensor
    loss: Tensor


def _fit(critics: JointCritics, samples: Samples, target: Tensor, weight: Tensor) -> _Fit:
    critics.scale.update(
        target[None, :, None], torch.ones_like(samples.item, dtype=torch.bool)[None, :, None]
    )
    features = samples.rows.features(critics)
    value = critics(features, samples.action)
    error = value - critics.scale.normalize(target)
    return _Fit(features, value, error, (error.square() * weight.index_select(0, samples.item)).mean())


class CentralQ(Policy):
    Options: ClassVar[type[Any]] = CentralQOptions
    options: CentralQOptions
    default_n_sample = 128
    twin_critic: ClassVar[bool] = True  # unless the model's options say otherwise

    def build(self) -> Behavior:
        learn, groups = self.options.learn, self.spec.groups
        self.actors: TeamNetwork = self.networks.actor("squashed")
        twin = self.networks.critic_option("twin_critic")
        self._critic_count = 1 + (self.twin_critic if twin is None else twin)
        self.targets: dict[str, Target] = {}
        self.critics: JointCritics = self.add_critics("critics")
        for name, network in self.actor_networks().items():
            self.add_optimizer(name, network, learn.learning_rate, learn.grad_clip_value)
        self.cost_critics: dict[str, CostCritics] = {}
        self._updates = 0
        self.add_state("updates", self, "_updates")
        self._highest_pay = 0.0  # of one step or n-step return, in the critics' units
        if learn.value_ceiling:
            self.add_state("highest_pay", self, "_highest_pay")

        widths = [g.action.choices + g.action.continuous for g in groups for _ in g.agents]
        self.edges = [0, *itertools.accumulate(widths)]  # of each agent's columns in the joint action
        self._recurrent = bool(self.actors.hidden_size or self.critics.hidden_size)
        if not self._recurrent:
            self.options.collect.refuse_unused("no network is recurrent", "unroll_len")
        shapes = [OutputShape(group.action.branches, group.action.continuous) for group in groups]
        continuous = any(shape.continuous for shape in shapes)
        return Behavior(Squashed(self.actors, shapes) if continuous else self.actors, self.make_exploration())

    def add_critics(self, key: str) -> Any:
        """With their target and their optimiser, all under `key`."""
        learn, critics = self.options.learn, self.add_module(key, self.build_critics(self._critic_count))
        self.targets[key] = self.add_target(critics, learn, key)
        self.add_optimizer(key, critics, learn.critic_learning_rate, learn.grad_clip_value)
        return critics

    def build_critics(self, count: int) -> Any:
        return self.networks.critic("joint_action", count)

    @abstractmethod
    def make_exploration(self) -> Exploration: ...

    def actor_networks(self) -> dict[str, TeamNetwork]:
        """The actors that have an optimiser each."""
        return {"actor": self.actors}

    @abstractmethod
    def next_value(self, rows: Rows) -> Tensor:
        """[R] V', in units of `reward_unit`."""

    def next_cost_values(self, rows: Rows) -> dict[str, Tensor]:
        """[R] V' of each cost's negative."""
        return {}

    @abstractmethod
    def update_actors(self, samples: Samples, features: Tensor) -> None:
        """Take the actors' step. `features` [K, R, W] are the critics' of the state."""

    def reward_unit(self) -> float:
        """The amount of reward that the critics count as 1."""
        return 1.0

    def highest_bonus(self) -> Tensor | float:
        """The most that V' adds to the critics' value."""
        return 0.0

    def under_ceiling(self, value: Tensor, reward: Tensor) -> Tensor:
        """`value`, but with `value_ceiling` no more than `reward` and all earlier ones could add up to."""
        learn = self.options.learn
        if not learn.value_ceiling:
            return value
        pay = reward.max().clamp(min=0) + self.highest_bonus()

        def note() -> None:
            self._highest_pay = max(self._highest_pay, float(pay))

        each_time(note, changes_state=False)  # doing it twice changes nothing
        return value.minimum(self.fresh(lambda: self._highest_pay / (1 - learn.discount_factor)))

    def update(self, batch: Batch) -> Update:
        actors_turn = (self._updates + 1) % self.options.learn.actor_update_freq == 0
        errors, means = self.taped(self._learn, batch, actors_turn)
        if means is None:
            return Update({}, 0, errors)
        self._updates += 1
        if actors_turn:
            for target in self.targets.values():
                target.update(self.env_step)
        names, unit = ("td_error_abs", "q_taken_mean", "target_mean"), self.reward_unit()
        self.meter.add(**{name: unit * mean for name, mean in zip(names, means.tolist())})
        return Update(self.meter.take(), errors=errors)

    def _learn(self, batch: Batch, actors_turn: bool) -> tuple[Tensor, Tensor | None]:
        """Each item's absolute error; and the mean error, value and target, if anything was learned."""
        scale, errors = self.critics.scale, torch.full_like(batch.weight, torch.nan)
        if (samples := self.prepare(batch)) is None:
            return errors, None
        features, value, error, loss = _fit(self.critics, samples, samples.target, batch.weight)
        costs = {
            name: _fit(critics.online, samples, samples.cost_targets[name], batch.weight)
            for name, critics in self.cost_critics.items()
        }

        # The actors go first, so that one pass through the critics' encoders serves both steps.
        if actors_turn:
            self.cost_features = {name: each.features.detach() for name, each in costs.items()}
            with collecting_losses():  # a critic's own losses, from valuing the actors' actions, end here
                self.update_actors(samples, features.detach())
        self.meter.add(critic_loss=loss, critic_grad_norm=self.descend("critics", loss))
        for name, each in costs.items():
            self.step_cost_critics(name, each.loss)

        error = error.detach().abs().mean(0)
        means = (
            error.mean() * scale.deviation,
            scale.denormalize(value.detach().mean()),
            samples.target.mean()[None],
        )
        if not self._recurrent:  # an item is one decision
            return errors.scatter(0, samples.item, error), torch.cat(means)
        return errors.scatter_reduce_(0, samples.item, error, "mean", include_self=False), torch.cat(means)

    def step_cost_critics(self, name: str, loss: Tensor) -> None:
        self.descend(key := self.cost_critics[name].key, loss)
        self.meter.add(**{f"{key}/critic_loss": loss})

    @torch.no_grad()
    def prepare(self, batch: Batch) -> Samples | None:
        """The batch's own decisions and their targets; None if no decision's outcome is known yet."""
        steps, decides = batch.steps, batch.observed.acts.any(-1)
        since = torch.arange(len(steps.valid), device=self.device)[:, None] - batch.burn_in
        own = (
            decides[:-1]
            & steps.valid
            & (since >= 0)
            & (since < (self.options.collect.unroll_len if self._recurrent else 1))
        )
        time, item = own.nonzero(as_tuple=True)
        reward, terminated, _ = (each[..., 0] for each in self.rewards(steps))
        columns = tree.map_arrays(lambda each: each.index_select(1, item), (terminated, steps.valid, decides))
        returns = self.n_step_returns(reward.index_select(1, item), *columns, time)
        info: Any = steps.info
        costs = {
            name: self.n_step_returns(-info[name].index_select(1, item), *columns, time).reward
            for name in self.cost_critics
        }
        if not returns.known.any():
            return None
        if not returns.known.all():
            time, item, returns, costs = tree.index((time, item, returns, costs), returns.known)
        places = [row * own.shape[1] + item for row in (time, returns.row)]
        rows, following = rows_at(batch, places, self.acting, self.state, self._recurrent)
        taken = [
            one_hot(a, g.action.branches) for g, a in zip(self.spec.groups, pick(steps.action, places[0]))
        ]
        reward = returns.reward / self.fresh(self.reward_unit)
        target = reward + returns.discount * self.under_ceiling(self.next_value(following), reward)
        for name, value in self.next_cost_values(following).items():
            costs[name] = costs[name] + returns.discount * value
        return Samples(rows, rows.joint(taken), target, item, costs)

    def n_step_returns(self, *columns: Any) -> NStep:
        arguments: Any = *columns, self.options.learn.discount_factor, self.options.nstep
        return self.backend.faster(n_step_returns)(*arguments)

    def target_value(self, rows: Rows, action: Tensor, key: str = "critics") -> Tensor:
        """[R] the lowest of the target critics' values of the joint `action`."""
        critics = self.targets[key].network
        return critics.scale.denormalize(critics(rows.features(critics), action).amin(0))

    def normal(self, *shape: int) -> Tensor:
        """Standard noise from the policy's own stream, which checkpoints hold."""
        return self.fresh(lambda: self.rng.standard_normal(shape, np.float32), draws=True)

    @classmethod
    def why_unsupported(cls, group: Group) -> str | None:
        boxes = [leaf for _, leaf in leaves(group.action.description) if leaf["kind"] == "box"]
        if any(None in (*box["low"], *box["high"]) for box in boxes):
            return "is unbounded, and tanh reaches only so far. Give the Box finite bounds, or use mappo"
        if boxes and group.action.branches and "discrete" not in cls.action_kinds:
            return "has a discrete part. Use masac, or use mappo"
        return None
