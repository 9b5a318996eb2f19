"""Settling a doubt whether the best team beats a random one.

Every evaluation plays the same few episodes, so their luck never averages out.
"""

from ding_marl.envs.episodes import play_episodes
from ding_marl.envs.players import Player, RandomPlayer
from ding_marl.envs.runner import Episodes, Runner
from ding_marl.runs.gains import is_clear_lead

_OF_THE_SHARE = 0.25
_FEWEST_PAIRS, _MOST_PAIRS = 10, 100
_SEED_OFFSET = 4_000_000


def pairs_to_play(evaluation: Episodes, random_returns: list[float], allowance: float, longest: int) -> int:
    """0 unless the team is ahead by what chance could give.

    `allowance` is evaluation's share, in steps. A random team's episodes may be the `longest` of training.
    """
    leads = [ours - theirs for ours, theirs in zip(evaluation.returns.tolist(), random_returns)]
    length = evaluation.lengths.mean()
    pairs = min(int(_OF_THE_SHARE * allowance / (length + max(length, longest))), _MOST_PAIRS)
    return pairs if pairs >= _FEWEST_PAIRS and sum(leads) > 0 and not is_clear_lead(leads) else 0


def fresh_leads(runner: Runner, player: Player, pairs: int, seed: int) -> list[float]:
    """The team's return less a random team's, in each of so many new episodes."""
    ours, theirs = (
        play_episodes(runner, each, pairs, _SEED_OFFSET + seed).returns
        for each in (player, RandomPlayer(runner.env.spec, runner.env.num_envs))
    )
    return (ours - theirs).tolist()
