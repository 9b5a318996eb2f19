"""The few random episodes with which a planned run begins."""

import numpy as np

from ding_marl.envs.episodes import play_episodes
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.players import RandomPlayer
from ding_marl.envs.runner import Episodes, Runner
from ding_marl.envs.traits import USUAL_LENGTH, PlayRecord, Traits

_SHARE_OF_BUDGET = 0.03
_FEWEST_STEPS, _MOST_STEPS, _MOST_EPISODES = 60, 20_000, 64


def steps_to_probe(budget: int) -> int:
    steps = min(int(_SHARE_OF_BUDGET * budget), _MOST_STEPS)
    return steps if steps >= _FEWEST_STEPS else 0


def unplayed(time_limit: int | None) -> Traits:
    return Traits(time_limit or USUAL_LENGTH)


def probe(owner: Runner, options: EnvOptions, allowance: int, seed: int) -> Traits:
    """Play about `allowance` steps at most, in copies that have no episodes under way."""
    runner, spec = Runner(owner.env, options, watchdog=owner.watchdog), owner.env.spec
    player, record = RandomPlayer(spec, runner.env.num_envs), PlayRecord(runner)
    whole: list[Episodes] = []
    started, longest, count = 0, 0, 1  # one alone at first, since nothing yet says how long they are
    while count > 0:
        runner.time_limit = cut = min(allowance - record.steps, options.time_limit or allowance)
        runner.cut_short, record.is_cut = 0, cut != options.time_limit
        played = play_episodes(runner, player, started + count, seed, record.watch, first=started)
        is_whole = played.lengths < cut if runner.cut_short and record.is_cut else np.ones(count, bool)
        whole.append(played.in_order(np.flatnonzero(is_whole)))
        started, longest = started + count, max(longest, int(played.lengths.max()))
        count = min(
            (allowance - record.steps) // longest, _MOST_EPISODES - started, runner.env.num_envs, started
        )
    return record.traits(whole)
