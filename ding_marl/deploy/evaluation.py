"""Scoring a trained, rule-based or random team."""

import contextlib
import copy
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ding_marl.config.files import merge
from ding_marl.deploy.episode_files import EpisodeFiles, require_empty
from ding_marl.deploy.mixed_team import Mixed
from ding_marl.deploy.recording import Trace, Video
from ding_marl.envs import BatchedEnv
from ding_marl.envs.controllers import ControllerPlayer
from ding_marl.envs.episodes import play_episodes
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.players import Player, RandomPlayer
from ding_marl.envs.runner import Episodes, Runner
from ding_marl.envs.source import EnvSource
from ding_marl.errors import ConfigError, notice
from ding_marl.model.backend import torch_threads
from ding_marl.policy import Actor
from ding_marl.runs.folder import PathLike
from ding_marl.training.environments import actor_player, team_spec, team_wrapper
from ding_marl.training.process import seeded_globals
from ding_marl.training.seating import options_to_play, seated_if_needed

_LONGEST_EPISODE = 10_000
_BATCHED_COPIES = 64
_RECORDING_SEEDS = 2_000_000


@dataclass(frozen=True)
class Evaluation:
    returns: list[float]  # the team's undiscounted reward, by episode
    mean_return: float
    std_return: float
    lengths: list[int]
    agent_returns: dict[Any, float]  # each agent's mean
    metrics: dict[str, float]  # the mean over episodes of each number in `info`
    scenarios: dict[str, "Evaluation"] = field(default_factory=dict)  # by name; the rest is over all of them


def evaluate(
    actor: Any,
    env_fn: Callable[..., Any] | str,
    episodes: int = 100,
    seed: int = 0,
    *,
    env_options: Mapping[str, Any] | None = None,
    video: PathLike | None = None,
    trace: PathLike | None = None,
    sample: bool | None = None,
    record: PathLike | None = None,
) -> Evaluation:
    """Play `episodes` with `actor`: a trained one, "random", or a controller.

    A controller is an object with `reset` and `act`, or its class, which may take the environment as `env`.
    `env_fn` makes one environment, or names one as `env.env_id` does. Episode i of a seed is the same
    for every actor. `env_options` are keys of a config's `env` section; a trained actor brings its own
    `team_reward`, `time_limit`, `action_bins`, `image_size`, `image_layout`, `entities`, `max_entities`,
    `respawn`, `seed_globals`, `info_metrics`, `info_keys`, `team`, `others` and `pool`.
    It is seated for a team of another size if its weights allow that. `sample` chooses whether a trained
    actor draws its actions; by default it plays as its run scored it. `record` is a new folder in which to
    save the episodes, for `teacher.data`. Those are other episodes than the same seed scores.
    """
    return score(
        playing(actor, sample),
        options_to_play(actor, env_fn, env_options),
        None if isinstance(env_fn, str) else env_fn,
        episodes,
        seed,
        video,
        trace,
        record,
    )


def playing(actor: Any, sample: bool | None) -> Any:
    """`actor`, or a copy of it that draws its actions if `sample` is true, and is greedy if that is false."""
    if sample is None:
        return actor
    if not isinstance(actor, Actor):
        raise ConfigError(
            "Only a trained team can choose between sampled and greedy actions. Leave that out."
        )
    actor = copy.copy(actor)
    actor.sampled = sample
    return actor


def score(
    actor: Any,
    options: EnvOptions,
    env_fn: Callable[..., Any] | None,
    episodes: int,
    seed: int,
    video: PathLike | None,
    trace: PathLike | None,
    record: PathLike | None = None,
) -> Evaluation:
    """With scenarios, each gets `episodes`, and a video and a trace whose names end with its own."""
    if record is not None:
        require_empty(Path(record))
        # Neither the episodes nor the settings that a pupil will be scored on.
        seed += _RECORDING_SEEDS
        options = options.model_copy(update={"eval_kwargs": {}, "eval_scenarios": {}})
        if options.others == "pool":  # whose copies swap sides
            options = EnvOptions.parse(options.model_dump() | {"others": "random", "pool": {}})
    if not (scenarios := options.evaluated_scenarios()):
        return _summarized(*_play(actor, options, env_fn, episodes, seed, video, trace, record))
    parts = {}
    for name, arguments in scenarios.items():
        alone = dict(eval_kwargs=merge(arguments, options.eval_kwargs), scenarios={}, eval_scenarios={})
        ending = re.sub(r"[^\w-]", "_", name)
        files = [file and Path(file).with_stem(f"{Path(file).stem}-{ending}") for file in (video, trace)]
        parts[name] = _play(
            actor, options.model_copy(update=alone), env_fn, episodes, seed, files[0], files[1], record
        )
    played, teams = zip(*parts.values())
    if any(team != teams[0] for team in teams):
        played, teams = (
            tuple(each._replace(agent_returns=each.agent_returns[:, :0]) for each in played),
            ([],),
        )
    whole = _summarized(Episodes.join(played), teams[0])
    return replace(whole, scenarios={name: _summarized(*part) for name, part in parts.items()})


def _play(
    actor: Any,
    options: EnvOptions,
    env_fn: Callable[..., Any] | None,
    episodes: int,
    seed: int,
    video: PathLike | None,
    trace: PathLike | None,
    record: PathLike | None,
) -> tuple[Episodes, list[Any]]:
    """The episodes, and the agents that played them."""
    for name, value, least in (("episodes", episodes, 1), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise ConfigError(f"{name} must be a whole number of {least} or more, got {value!r}.")
    batchable = isinstance(actor, Actor | Mixed | str) and (video, trace, record) == (None,) * 3
    with contextlib.ExitStack() as stack:
        stack.enter_context(seeded_globals(seed))
        if isinstance(actor, Actor | Mixed):
            stack.enter_context(torch_threads(1))
        if video is not None:
            stack.enter_context(_without_display())
        source = EnvSource(options, env_fn, evaluation=True, render=video is not None)
        stack.callback(source.close)
        if options.others == "pool":
            notice("A run's pool is for training. Here the others play at random; env.others chooses.")
        if isinstance(actor, Actor):
            actor = seated_if_needed(actor, source.spec, options)
        narrow = team_wrapper(source.spec, options, actor.model if isinstance(actor, Actor) else None)
        env = narrow(
            source.make(min(episodes, _BATCHED_COPIES)) if source.batched and batchable else source.make_one()
        )
        stack.callback(env.close)
        runner = Runner(
            env, options, options.time_limit or max(_LONGEST_EPISODE, 2 * (env.spec.time_limit or 0))
        )
        recorders = [
            kind(Path(path), runner)
            for kind, path in ((Video, video), (Trace, trace), (EpisodeFiles, record))
            if path is not None
        ]

        def watch(*moment: Any) -> None:
            for recorder in recorders:
                recorder.watch(*moment)

        played = play_episodes(runner, _player(actor, env), episodes, seed, watch)
        for recorder in recorders:
            recorder.save()
    if options.time_limit is None and runner.cut_short:
        notice(
            f"{runner.cut_short} episodes had not ended after {runner.time_limit:,} steps and were cut. "
            "Set env.time_limit to choose."
        )
    return played, team_spec(source.spec, options).agents


def _summarized(played: Episodes, agents: list[Any]) -> Evaluation:
    return Evaluation(
        returns=played.returns.tolist(),
        mean_return=float(played.returns.mean()),
        std_return=float(played.returns.std()),
        lengths=played.lengths.tolist(),
        agent_returns=dict(zip(agents, played.agent_returns.mean(0).tolist())),
        metrics=played.info_means(),
    )


def _player(actor: Any, env: BatchedEnv) -> Player:
    if isinstance(actor, Actor):
        return actor_player(actor, env)
    if isinstance(actor, Mixed):
        return actor.player(env)
    if isinstance(actor, str) and actor == "random":
        return RandomPlayer(env.spec, env.num_envs)
    return ControllerPlayer(actor, env, env.spec.agents)


@contextlib.contextmanager
def _without_display() -> Iterator[None]:
    """pygame then draws off screen."""
    unset = [name for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER") if name not in os.environ]
    os.environ.update(dict.fromkeys(unset, "dummy"))
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)
