"""QMIX, VDN and IQL: Q-learning whose agents' values are joined by a mixer, a sum, or not at all.

    target  y = r + discount * ((1 - lambda) * Q_tot'(s', a') + lambda * y'),   a' = argmax Q(o', .)
    loss    mean over valid steps of (Q_tot(s, a) - y)^2

A prime on Q marks the target networks.
"""

import copy
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import SerializeAsAny, model_validator
from torch import Tensor, nn

from ding_marl.config import Component, Options, option
from ding_marl.config.options import chosen_from
from ding_marl.data import Batch, tree
from ding_marl.errors import ConfigError
from ding_marl.exploration import EpsilonOptions
from ding_marl.model import TeamInput, TeamNetwork
from ding_marl.model.build import UserModel
from ding_marl.model.layers import Encoder
from ding_marl.policy.acting import ActingNetwork
from ding_marl.policy.base import Policy, Update
from ding_marl.policy.optimizer import Optimizer
from ding_marl.policy.options import CollectOptions, LearnOptions, PolicyOptions
from ding_marl.policy.rewards import Rewards
from ding_marl.registry import (
    BUFFER_REGISTRY,
    EXPLORATION_REGISTRY,
    MIXER_REGISTRY,
    MODEL_REGISTRY,
    POLICY_REGISTRY,
)
from ding_marl.rl.distributions import chosen_value, greedy, join
from ding_marl.rl.losses import masked_mean
from ding_marl.rl.normalizers import ValueNormalizer
from ding_marl.rl.returns import closes_after, lambda_returns

Chosen = SerializeAsAny[Component]


class QLearnOptions(LearnOptions):
    learning_rate: float = option(1e-3, "Of the agent networks and the mixer.", gt=0)
    optimizer: Literal["adam", "rmsprop"] = option("adam", "RMSprop has alpha 0.99; both have epsilon 1e-5.")
    update_per_collect: int = option(2, "Gradient steps in an iteration.", ge=1)
    batch_size: int = option(32, "Episodes, or chunks, in a gradient step.", ge=1)
    learning_starts: int = option(1000, "Steps collected before the first update.", ge=0)
    td_lambda: float = option(0.3, "0 gives one-step targets, and 1 whole returns.", ge=0, le=1)
    double_q: bool = option(
        True, "The online network picks the next action, and the target network values it."
    )
    target_update_theta: float = option(
        0.05, "How far the target moves to the online network after each update.", gt=0, le=1
    )
    target_update_steps: int | None = option(
        None, "In place of that, copy it whole every so many environment steps.", ge=1
    )
    grad_clip_value: float | None = option(10.0, "The largest gradient norm.", gt=0)
    reward_norm: bool = option(False, "Standardise rewards. This changes the task if episodes can end early.")

    @model_validator(mode="after")
    def _one_target_update(self) -> Self:
        if self.target_update_steps is not None:
            self.refuse_unused("target_update_steps is set", "target_update_theta")
        return self


class QCollectOptions(CollectOptions):
    unroll_len: int = option(
        50, "Episodes up to this long are replayed whole, and longer ones in chunks of it.", ge=1
    )


class QOtherOptions(Options):
    exploration: Annotated[Chosen, chosen_from(EXPLORATION_REGISTRY, "eps_greedy")] = option({}, "")
    eps: EpsilonOptions = option({}, "")
    replay_buffer: Annotated[Chosen, chosen_from(BUFFER_REGISTRY, "uniform")] = option({}, "")

    @model_validator(mode="after")
    def _no_unused(self) -> Self:
        if (
            not getattr(EXPLORATION_REGISTRY.get(self.exploration.type), "uses_epsilon", False)
            and self.eps != EpsilonOptions()
        ):
            raise ValueError(
                f"'eps' is set but unused, because the exploration is {self.exploration.type}. Remove it"
            )
        return self


class QOptions(PolicyOptions):
    last_action: bool = option(False, "Give each agent its own last action as an input.")
    model: Annotated[Chosen, chosen_from(MODEL_REGISTRY, "q_agent")] = option({}, "")
    learn: QLearnOptions = option({}, "")
    collect: QCollectOptions = option({}, "")
    other: QOtherOptions = option({}, "")


class TeamValue(nn.Module):
    """The agents' networks, the mixer and the value scale: all that has a target copy."""

    def __init__(
        self,
        agents: TeamNetwork,
        mixer: nn.Module | None,
        state_encoder: nn.Module | None,
        scale: ValueNormalizer,
    ) -> None:
        super().__init__()
        self.agents, self.mixer, self.state_encoder, self.scale = agents, mixer, state_encoder, scale

    def mix(self, q: Tensor, acts: Tensor, state: list[Tensor] | None) -> Tensor:
        """[T, B, K] from each agent's value [T, B, N]: the team's, or with no mixer still each agent's."""
        if self.mixer is None:
            return q
        features = None if self.state_encoder is None else self.state_encoder(state)[:, :, 0]
        return self.mixer(torch.where(acts, q, 0.0), features)[..., None]


class QLearning(Policy):
    action_kinds = ("discrete", "multi_discrete")
    off_policy = True
    default_n_sample = 128

    def mixer_options(self) -> Component | None:
        return None

    def build(self, model: UserModel | None) -> dict[str, nn.Module]:
        options, spec, learn = self.options, self.spec, self.options.learn
        self.model, agents, _ = self.build_networks(model, extra_inputs=options.last_action)
        self.acting = ActingNetwork(spec, agents, options.obs_norm, options.last_action)
        explorer = EXPLORATION_REGISTRY.get(options.other.exploration.type)
        schedule = [options.other.eps] if getattr(explorer, "uses_epsilon", False) else []
        self.exploration = explorer(*schedule, **options.other.exploration.arguments())
        self.rewards = Rewards(spec.agent_num, self.own_rewards, learn.value_norm, learn.reward_norm)
        scale = ValueNormalizer(self.rewards.width, 0.99, learn.value_norm)
        self.online = TeamValue(agents, *self._build_mixer(), scale)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self._copied_at = 0
        return {
            "acting": self.acting,
            "online": self.online,
            "target": self.target,
            "state": self.state,
            "rewards": self.rewards,
        }

    def prepare_to_learn(self) -> None:
        learn = self.options.learn
        self.fuse(self.modules)
        self._target_tensors, self._online_tensors = (
            [*each.parameters(), *(buffer for buffer in each.buffers() if buffer.dtype == torch.float32)]
            for each in (self.target, self.online)
        )
        self.optimizers["q"] = Optimizer(
            self.online.parameters(), learn.learning_rate, learn.grad_clip_value, learn.optimizer
        )

    def update(self, batch: Batch) -> Update:
        learn, steps, scale = self.options.learn, batch.steps, self.online.scale
        value, next_value = self.values(batch)

        with torch.no_grad():
            acts = batch.observed.acts if self.own_rewards else batch.observed.acts.any(-1, keepdim=True)
            valid = steps.valid[..., None]
            reward, terminated, truncated = self.rewards(steps)
            next_decides = acts[1:] & valid
            target, known = lambda_returns(
                reward,
                next_value,
                terminated,
                truncated,
                next_decides,
                learn.discount_factor,
                learn.td_lambda,
            )
            # A decision is learned in the one chunk where its outcome becomes known.
            counted = (
                acts[:-1] & valid & known & closes_after(terminated | truncated | next_decides, batch.burn_in)
            )
            scale.update(target, counted)

        error = torch.where(counted, value - scale.normalize(target), 0.0)
        loss = (error.square() * batch.weight[:, None]).sum() / counted.sum().clamp(min=1)
        grad_norm = self.optimizers["q"].step(loss, learn.annealing(self.env_step))
        self._update_target()

        error = error.detach().abs()
        metrics = {
            "loss": loss.item(),
            "grad_norm": grad_norm,
            "td_error_abs": masked_mean(error * scale.deviation, counted).item(),
            "q_taken_mean": masked_mean(scale.denormalize(value.detach()), counted).item(),
            "target_mean": masked_mean(target, counted).item(),
        }
        return Update(metrics, errors=error.sum((0, 2)) / counted.sum((0, 2)).clamp(min=1))

    def values(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """[T, B, K] the normalised value of each action taken, and the target's true value of the next."""
        observed, groups = batch.observed, self.spec.groups
        obs = self.acting.normalize(observed.obs)
        state = None if self.online.state_encoder is None else self.state(observed, obs)
        inputs, hidden = self.unroll_inputs(batch, obs)
        q, _ = self.online.agents(inputs, hidden)  # per group [T + 1, B, n, A]
        taken = [
            chosen_value(each[:-1], a, group.action.branches)
            for group, each, a in zip(groups, q, batch.steps.action)
        ]
        value = self.online.mix(join(taken, 2), observed.acts[:-1], tree.index(state, slice(-1)))
        with torch.no_grad():
            target_q, _ = self.target.agents(inputs, hidden)
            best = []
            for group, mask, ours, theirs in zip(groups, observed.mask, q, target_q):
                action = greedy(ours if self.options.learn.double_q else theirs, mask, group.action.branches)
                best.append(chosen_value(theirs, action, group.action.branches)[1:])
            next_value = self.target.mix(join(best, 2), observed.acts[1:], tree.index(state, slice(1, None)))
        return value, self.target.scale.denormalize(next_value)

    def unroll_inputs(self, batch: Batch, obs: list[list[Tensor]]) -> tuple[TeamInput, Tensor]:
        """What the agents' networks take for a replayed batch, and their recurrent state before it."""
        acting, acts = self.acting, batch.observed.acts
        hidden, last = batch.memory[0].split([acting.hidden_size, acting.action_size], -1)
        # Pausing is slower, and an agent that has left for good needs none.
        waits = bool((~acts[:-1] & batch.observed.alive[1:]).any())
        if acting.action_size:
            lasts = [last]
            for acted, action in zip(acts, acting.encode_actions(batch.steps.action)):
                lasts.append(torch.where(acted[..., None], action, lasts[-1]))
            obs = acting.with_last_action(obs, torch.stack(lasts))
        return TeamInput(obs, acts, None, ~acts if waits else None), hidden

    def updates_per_iteration(self, steps: int) -> int:
        return self.options.learn.update_per_collect

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"copied_at": self._copied_at}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._copied_at = state["copied_at"]

    def _build_mixer(self) -> tuple[nn.Module | None, nn.Module | None]:
        if (options := self.mixer_options()) is None:
            return None, None
        kind, encoder = MIXER_REGISTRY.get(options.type), Encoder(self.state.shape)
        try:
            mixer = kind(self.spec.agent_num, encoder.output_size, **options.arguments())
        except TypeError as error:
            raise ConfigError(
                f"policy.mixer: {error}. A mixer is built as Mixer(agent_num, state_size, **options)."
            ) from error
        return mixer, encoder if getattr(kind, "uses_state", True) else None

    @torch.no_grad()
    def _update_target(self) -> None:
        learn = self.options.learn
        share = learn.target_update_theta
        if learn.target_update_steps is not None:
            if self.env_step - self._copied_at < learn.target_update_steps:
                return
            share, self._copied_at = 1.0, self.env_step
        torch._foreach_lerp_(self._target_tensors, self._online_tensors, share)


class QMIXOptions(QOptions):
    mixer: Annotated[Chosen, chosen_from(MIXER_REGISTRY, "qmix")] = option({}, "")


@POLICY_REGISTRY.register("qmix")
class QMIX(QLearning):
    """Q-learning on the team's reward, through a monotonic mixer of the agents' values."""

    Options = QMIXOptions

    def mixer_options(self) -> Component:
        return self.options.mixer


@POLICY_REGISTRY.register("vdn")
class VDN(QLearning):
    """Q-learning on the team's reward, with the team's value the sum of the agents'."""

    Options = QOptions

    def mixer_options(self) -> Component:
        return Component(type="vdn")


class IQLOptions(QOptions):
    share_params: bool = option(False, "Agents with equal spaces use one network.")


@POLICY_REGISTRY.register("iql")
class IQL(QLearning):
    """Independent Q-learning: each agent on its own reward."""

    Options = IQLOptions
    own_rewards = True
