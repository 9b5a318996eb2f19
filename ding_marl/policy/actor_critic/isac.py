"""ISAC: independent soft actor-critic. Each agent learns from its own reward, with critics of its own.

    target  y_i = r_i,0 + ... + discount^n * (min over critics of Q_i'(o_i', a_i') + alpha_i H_i)
    critic  minimise  (Q_i(o_i, a_i) - y_i)^2
    actor   maximise  min over critics of Q_i(o_i, a_i) + alpha_i H_i

Actions a' and a are drawn from the actors. The temperatures are tuned as in MASAC. An agent that waits
counts as taking the action 0.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ding_marl.config import option
from ding_marl.data import Batch, tree
from ding_marl.envs import EnvSpec
from ding_marl.errors import ConfigError
from ding_marl.model.auxiliary import collecting_losses
from ding_marl.model.team import AgentNetworks
from ding_marl.policy.actor_critic.masac import MASACOptions, SoftActorCritic, drawn_entropy, most_entropy
from ding_marl.policy.actor_critic.replayed_rows import Rows, pick, rows_at
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.rl import masked_mean
from ding_marl.rl.distributions import join
from ding_marl.rl.normalizers import ValueNormalizer
from ding_marl.rl.returns import NStep


class ISACOptions(MASACOptions):
    share_params: bool = option(False, "Agents with equal spaces use one actor and one pair of critics.")


class LocalCritics(nn.Module):
    """K critics Q_i(o_i, a_i) for each agent, in the units of `scale`."""

    hidden_size = 0

    def __init__(self, twins: Sequence[AgentNetworks], agent_num: int, clock: int, normalize: bool) -> None:
        super().__init__()
        self.twins, self.scale = nn.ModuleList(twins), ValueNormalizer(agent_num, 0.99, normalize)
        self._clock_size = clock

    def forward(self, rows: Rows, actions: Sequence[Tensor], chosen: Tensor) -> Tensor:
        """[K, R, N] from each group's `actions` [R, n, A], which count only where `chosen` [R, N] holds."""
        state, obs = rows.state[0], []
        clock = state[..., state.shape[-1] - self._clock_size :]
        flags = chosen.split([action.shape[1] for action in actions], 1)
        for (vector, *images), action, flag in zip(rows.inputs.obs, actions, flags):
            own = torch.where(flag[..., None], action, 0.0)[None]
            obs.append([torch.cat([vector, clock.expand(*vector.shape[:-1], -1), own], -1), *images])
        inputs = rows.inputs._replace(obs=obs)
        return torch.cat([join(twin(inputs, rows.hidden)[0], 2)[..., 0] for twin in self.twins])


@POLICY_REGISTRY.register("isac")
class ISAC(SoftActorCritic):
    """Independent soft actor-critic: each agent on its own reward, with critics of its own observation."""

    Options = ISACOptions
    options: ISACOptions
    critics: Any
    action_kinds = ("continuous",)
    own_rewards = True

    @classmethod
    def check_fits(cls, spec: EnvSpec, name: str) -> None:
        super().check_fits(spec, name)
        if spec.turn_based:
            raise ConfigError(f"'{name}' cannot learn a game of turns. Use ippo, or masac for a team.")

    def build_critics(self, count: int) -> LocalCritics:
        twins = [self.networks.critic("local", own_action=True) for _ in range(count)]
        if self.actors.hidden_size or any(not isinstance(t, AgentNetworks) or t.hidden_size for t in twins):
            raise ConfigError(
                "isac takes a feed-forward actor, and a plain feed-forward module as its critic. Set "
                "use_lstm=false, or use ippo or masac."
            )
        return LocalCritics(twins, self.spec.agent_num, self.state.clock.size, self.options.learn.value_norm)

    def rewards_paid(self, rollout: Batch) -> Tensor:
        return rollout.steps.reward[rollout.observed.alive[:-1] & rollout.steps.valid[..., None]]

    def highest_bonus(self) -> Tensor:
        alpha = self.alpha()  # each agent's value holds its own bonus alone
        return torch.cat([most_entropy(group) * alpha[group.span] for group in self.spec.groups]).max()

    def _learn(self, batch: Batch, actors_turn: bool) -> tuple[Tensor, Tensor | None]:
        scale = self.critics.scale
        rows, target, counted = self.targets_of(batch)
        scale.update(target[None], counted[None])
        if actors_turn:
            with collecting_losses():  # a critic's own losses, from valuing the actors' actions, end here
                self.update_temperature(rows, *self.improve_each(rows))

        value, error, loss = _fit(self.critics, batch, rows, target, counted)
        self.meter.add(critic_loss=loss, critic_grad_norm=self.descend("critics", loss))
        for name, (_, critics, _) in self.cost_critics.items():
            cost = self.targets_of(batch, name)[1]
            critics.scale.update(cost[None], counted[None])
            self.step_cost_critics(name, _fit(critics, batch, rows, cost, counted)[2])

        error = error.detach().abs().mean(0)
        means = error * scale.deviation, scale.denormalize(value.detach().mean(0)), target
        return error.sum(1) / counted.sum(1).clamp(min=1), torch.stack(
            [masked_mean(x, counted) for x in means]
        )

    def improve_each(self, rows: Rows) -> tuple[Tensor, dict[str, Any]]:
        """Step every actor. Gives each one's entropy [R, N] before its step, and the metrics."""
        draws = self.draw(self.actors, rows, self.spec.groups)
        deviation, alpha = self.critics.scale.deviation, self.alpha()
        actions = [draw.action for draw in draws]
        value = deviation * self.critics(rows, actions, rows.acts).amin(0)
        for name, (_, critics, _) in self.cost_critics.items():
            weight = self.price(name) * critics.scale.deviation
            value, deviation = value + weight * critics(rows, actions, rows.acts).amin(0), deviation + weight
        entropy = drawn_entropy(draws, rows)
        loss = -masked_mean((value + alpha * entropy) / (deviation + alpha), rows.acts)
        return entropy.detach(), {
            "policy_loss": loss.detach(),
            "actor_grad_norm": self.descend("actor", loss),
        }

    @torch.no_grad()
    def targets_of(self, batch: Batch, cost: str | None = None) -> tuple[Rows, Tensor, Tensor]:
        """The first row of each item; and [R, N] each agent's target there, and whether it is known.

        The target is of its reward, or else of the negative of the team's `cost`.
        """
        steps, observed = batch.steps, batch.observed
        reward, terminated, truncated = self.rewards(steps)
        if cost is not None:
            reward = -steps.info[cost][..., None].expand_as(reward)  # type: ignore[index]
        left = (terminated | truncated).long()
        living = steps.valid[..., None] & (left.cumsum(0) == left)  # up to the step on which it leaves
        columns = tree.map_arrays(
            lambda x: x.flatten(1), (reward, terminated, living, torch.ones_like(observed.alive))
        )
        start = torch.zeros_like(columns[0][0], dtype=torch.long)
        returns: NStep = tree.map_arrays(
            lambda x: x.view_as(reward[0]),
            self.n_step_returns(*columns, start),
        )
        item, last = torch.arange(len(batch.weight), device=self.device), returns.row.amax(1)
        rows, following = rows_at(batch, [item, last * len(item) + item], self.acting, self.state, False)
        draws = self.draw(self.actors, following, self.spec.groups)
        critics = self.targets["critics"].network if cost is None else self.cost_critics[cost].target
        goes_on = following.acts | ~pick(observed.alive, last * len(item) + item)  # or was cut short
        value = critics.scale.denormalize(
            critics(following, [draw.action for draw in draws], goes_on).amin(0)
        )
        paid = returns.reward
        if cost is None:
            value = value + self.alpha() * drawn_entropy(draws, following._replace(acts=goes_on))
            paid = paid / self.fresh(self.reward_unit)
            value = self.under_ceiling(value, paid)
        target = paid + returns.discount * value
        # One row is valued for each item, so an agent that was cut short before it has no target.
        return rows, target, observed.alive[0] & ((returns.row == last[:, None]) | (returns.discount == 0))


def _fit(
    critics: LocalCritics, batch: Batch, rows: Rows, target: Tensor, counted: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """[K, R, N] the normalised values of the actions taken and their errors, and the loss."""
    value = critics(rows, [action[0].clamp(-1, 1) for action in batch.steps.action], rows.acts)
    error = torch.where(counted, value - critics.scale.normalize(target), 0.0)
    return value, error, masked_mean(error.square().mean(0) * batch.weight[:, None], counted)
