"""Playing a fixed list of episodes to score a player."""

from collections.abc import Callable

import numpy as np

from ding_marl.envs.players import Player
from ding_marl.envs.runner import Episodes, Runner

SEED_BOUND = 2**31  # what every environment's generator accepts


def episode_seeds(seed: int, episodes: int) -> np.ndarray:
    """Episode i of a seed is the same however many are asked for."""
    return np.random.default_rng([seed, 0xE7A1]).integers(SEED_BOUND, size=episodes)


def play_episodes(
    runner: Runner,
    player: Player,
    episodes: int,
    seed: int,
    watch: Callable[[np.ndarray, list[np.ndarray] | None], None] | None = None,
    first: int = 0,
) -> Episodes:
    """Play `episodes`, but for those before `first`, to their ends, and return them in order.

    `watch` is called with the episode number of each copy: after a reset with no actions, and after
    a step with the actions taken.
    """
    seeds, copies = episode_seeds(seed, episodes), runner.env.num_envs
    number, active = np.zeros(copies, np.int64), np.zeros(copies, bool)
    started, free = first, np.arange(copies)
    finished, order = [], []
    while True:
        starting = free[: episodes - started]
        if len(starting):
            number[starting], active[starting] = started + np.arange(len(starting)), True
            started += len(starting)
            runner.reset(starting, seeds[number[starting]])
            player.reset(starting, seeds[number[starting]])
            if watch:
                watch(number, None)
        if not active.any():
            break
        actions = player.act(runner.observed)
        runner.step(actions, active)
        if runner.joined is not None:
            player.forget(runner.joined)
        if watch:
            watch(number, actions)
        if runner.lost is not None:  # a part of an episode is no score, so it is played anew
            again = np.flatnonzero(runner.lost)
            runner.reset(again, seeds[number[again]])
            player.reset(again, seeds[number[again]])
        free = np.flatnonzero(runner.outcome.done)
        if len(free):
            finished.append(runner.finished(free))
            order.append(number[free])
            active[free] = False
    return Episodes.join(finished).in_order(np.argsort(np.concatenate(order)))
