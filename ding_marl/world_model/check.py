"""How far a world model can be trusted, judged on real steps that it has not been fitted to.

From real starts, the model is given the actions that were really taken, and must tell the rewards.
It must explain both their level, and how they move from the first on: a model can know where rewards are
high and still not know what the team's actions do to them.
"""

from typing import NamedTuple

import numpy as np

from ding_marl.data import tree
from ding_marl.world_model.base import WorldModel
from ding_marl.world_model.experience import Rows, draw, neighbours
from ding_marl.world_model.imagined import predict

_STARTS, _DRAWS = 256, 4  # the mean of several draws is judged, since one would count the task's noise twice
_USUAL_DOUBT = 0.99  # the share of real steps that would not end a rollout


class Findings(NamedTuple):
    errors: (
        np.ndarray
    )  # [2, 2, H] at each step, of the level and of the move: the squared error, and the variance
    observation_error: float  # after one step, as a share of how much each feature changes
    most_doubt: float


def check(model: WorldModel, rows: Rows, length: int, per_agent: bool, rng: np.random.Generator) -> Findings:
    """With `per_agent` each agent's reward is judged, and otherwise their sum."""

    def paid(reward: np.ndarray) -> np.ndarray:
        return reward if per_agent else reward.sum(-1, keepdims=True)

    def mean_of_draws(values: np.ndarray) -> np.ndarray:
        return np.tile(values.reshape(_DRAWS, _STARTS, -1).mean(0), (_DRAWS, 1))

    starts = tree.map_arrays(lambda each: np.tile(each, _DRAWS), draw(rows, _STARTS, rng))
    first, rewards = tree.index(rows.steps, starts), paid(rows.steps.reward)
    usual, terminated = rewards[rows.valid].mean(0), np.zeros(len(first.reward), bool)
    move, errors = first.before, np.zeros((2, 2, length))
    for step in range(length):
        places, goes_on = neighbours(rows, starts, step)
        found = predict(model, move._replace(action=tree.index(rows.steps.before.action, places)), rng)
        real, told = rewards[places] * goes_on[:, None], mean_of_draws(paid(found.reward))
        if not step:
            observation_error = _observation_error(move.seen, first.next_seen, mean_of_draws(found.next_seen))
            most_doubt, first_real, first_told = float(np.quantile(found.doubt, _USUAL_DOUBT)), real, told
        gaps = [[told - real, usual - real], [(told - first_told) - (real - first_real), first_real - real]]
        # Nothing is paid after a termination, and the model should know that too.
        errors[..., step] = (np.square(gaps).mean(-1) * (goes_on | terminated)).mean(-1)
        terminated |= goes_on & (rows.steps.terminated[places] == rows.steps.before.alive[places]).all(-1)
        move = move._replace(seen=found.next_seen, alive=move.alive & ~found.terminated, clock=move.clock + 1)
    return Findings(errors, observation_error, most_doubt)


def unexplained(errors: np.ndarray) -> np.ndarray:
    """[H] over rollouts of each length, the larger of the two shares of variance that the model misses."""
    error, variance = errors.cumsum(-1).swapaxes(0, 1)
    # Rewards that never vary show nothing about a model, but a task may have no second step.
    level, move = np.divide(
        error, variance, out=np.outer([1.0, 0.0], np.ones(errors.shape[-1])), where=variance > 0
    )
    move[0] = move[:2][-1]
    return np.maximum(level, move)


def _observation_error(seen: np.ndarray, next_seen: np.ndarray, predicted: np.ndarray) -> float:
    change = np.square(next_seen - seen).mean(0)
    shares = np.square(predicted - next_seen).mean(0)[change > 0] / change[change > 0]
    return float(np.median(shares)) if len(shares) else 0.0
