"""What is stored about play. Axes: T time, B batch, N agents of the team, n agents of one group.

Agents with equal spaces form a group, and groups lie one after another on the N axis. The same
records hold NumPy arrays in the collector and the replay, and tensors in an update.
"""

from typing import Any, NamedTuple

from ding_marl.data import tree
from ding_marl.errors import ConfigError, RunError

Array = Any  # numpy.ndarray or torch.Tensor


class Observed(NamedTuple):
    """What can be seen before a step. The leading axes are [B] or [T, B]."""

    obs: list[list[Array]]  # per group, per part: the vector [..., n, D], then images [..., n, C, H, W]
    mask: list[Array | None]  # per group: legal choices [..., n, A], or None if all always are
    state: list[Array]  # the parts of the environment's global state; empty if it has none
    alive: Array  # [..., N]
    acts: Array  # [..., N] the agent must choose now
    clock: Array  # [...] steps since the episode began


class StepInfo(dict[str, Array]):
    """Each of `env.info_keys` [T, B], which is 0 where a step did not report it."""

    def __missing__(self, name: str) -> Array:
        raise ConfigError(f"The batch holds no info['{name}']. Add '{name}' to env.info_keys.")


class Steps(NamedTuple):
    """What was done, and what came of it. The leading axes are [T, B]."""

    action: list[Array]  # per group [..., n, K]: an index for each branch, then continuous values
    reward: Array  # [..., N]
    team_reward: Array  # [...]
    terminated: Array  # [..., N] the agent's episode really ended
    truncated: Array  # [..., N] it was cut short, so its value goes on
    done: Array  # [...] the whole episode ended
    valid: Array  # [...] not padding
    info: StepInfo | None = None

    @property
    def team_truncated(self) -> Array:
        return self.done & self.truncated.any(-1)

    @property
    def team_terminated(self) -> Array:
        return self.done & ~self.truncated.any(-1)


class Batch(NamedTuple):
    """T steps of B sequences: a rollout from the collector, or a sample from the replay.

    In a rollout the row after an episode's end begins the next episode, and `final` holds the true
    last observations. A replay sequence holds one episode at most, so its next row is always true.
    """

    observed: Observed  # [T + 1, B]
    steps: Steps  # [T, B]
    memory: Array  # [T + 1, B, N, M] the actors' recurrent state; from the replay, its first row only
    output: list[Array] | None = None  # rollouts; per group [T, B, n, O]: logits or Q values when acting
    final: Observed | None = None  # rollouts; [F], one for each True in `steps.done`, in row-major order
    weight: Array = None  # replay; [B] importance weights
    burn_in: Array = None  # replay; [B] leading steps that belong to the chunk before
    advice: list[Array] | None = None  # rollouts with a teacher; per group [T, B, n, K]: what it would do

    def with_bonus(self, bonus: Array) -> "Batch":
        """With `bonus` added to the rewards: [T, B] for all, or [T, B, N], whose mean the team gets."""
        steps = self.steps
        if bonus.shape not in (steps.team_reward.shape, steps.reward.shape):
            raise RunError(
                f"The bonus has shape {tuple(bonus.shape)}. Give {tuple(steps.team_reward.shape)} for "
                f"everyone, or {tuple(steps.reward.shape)} for each agent."
            )
        reward, team_reward = (each * 1 for each in (steps.reward, steps.team_reward))  # copies
        reward += bonus if bonus.ndim == 3 else bonus[..., None]
        team_reward += bonus.mean(-1) if bonus.ndim == 3 else bonus
        return self._replace(steps=steps._replace(reward=reward, team_reward=team_reward))

    def joined(self) -> Array | None:
        """[T + 1, B, N] who begins a life in mid-episode, with no memory; None if nobody does.

        The first row needs none, since `memory` was stored already cleared.
        """
        alive, steps = self.observed.alive, self.steps
        joined = alive & False
        joined[1:] = alive[1:] & (~alive[:-1] | steps.terminated | steps.truncated)
        joined[1:] &= (steps.valid & ~steps.done)[..., None]
        return joined if joined.any() else None

    def next_observed(self) -> Observed:
        """[T, B] what each step truly led to."""
        following = tree.index(self.observed, slice(1, None))
        if self.final is None:
            return following
        following = tree.map_arrays(lambda x: x.clone() if hasattr(x, "clone") else x.copy(), following)
        tree.assign(following, self.steps.done, self.final)
        return following
