"""Playing a fixed list of episodes to score a player."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from ding_marl.envs.players import Player, RandomPlayer
from ding_marl.envs.runner import Episodes, Runner
from ding_marl.envs.variants import Mixture, Variant

SEED_BOUND = 2**31  # what every environment's generator accepts
_STEPS_TO_LOOK = 1000  # and on to the episode's end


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
    stride: int = 1,
) -> Episodes:
    """Play the episodes of `range(first, episodes, stride)` to their ends, and return them in order.

    `watch` is called with the episode number of each copy: after a reset with no actions, and after
    a step with the actions taken.
    """
    seeds, copies = episode_seeds(seed, episodes), runner.env.num_envs
    number, active = np.zeros(copies, np.int64), np.zeros(copies, bool)
    waiting, free = np.arange(first, episodes, stride), np.arange(copies)
    finished, order = [], []
    while True:
        starting = free[: len(waiting)]
        if len(starting):
            number[starting], waiting = np.split(waiting, [len(starting)])
            active[starting] = True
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


def play_scenarios(
    runner: Runner, player: Player, variants: Sequence[Variant], episodes: int, seed: int, first: int = 0
) -> Episodes:
    """Episode i is of variant i modulo their number, which divides `episodes` and `first`."""
    parts = []
    for place, variant in enumerate(variants):
        runner.env.set_variants(Mixture((variant,)))
        parts.append(play_episodes(runner, player, episodes, seed, first=first + place, stride=len(variants)))
    return Episodes.join(parts).in_order(np.arange(episodes - first).reshape(len(variants), -1).T.ravel())


def unreported(runner: Runner, names: Collection[str]) -> tuple[list[str], list[str]]:
    """Play at random until each of `names` has been in `info`. Gives those that never were, and what was."""
    player, seen = RandomPlayer(runner.env.spec, runner.env.num_envs), set[str]()
    active, first = np.arange(runner.env.num_envs) == 0, np.arange(1)
    steps, is_over = 0, True
    while not seen.issuperset(names) and steps < (_STEPS_TO_LOOK if is_over else 10 * _STEPS_TO_LOOK):
        if is_over:
            runner.reset(first, np.array([steps]))
            player.reset(first, np.array([steps]))
        runner.step(player.act(runner.observed), active)
        seen |= {name for name, values in runner.step_info.items() if np.isfinite(values).any()}
        steps, is_over = steps + 1, bool(runner.outcome.done[0]) or runner.lost is not None
    return [name for name in names if name not in seen], sorted(seen)
