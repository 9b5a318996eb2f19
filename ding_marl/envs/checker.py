"""Looking for the faults of an environment by playing it at random."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ding_marl.data import tree
from ding_marl.envs import clashes
from ding_marl.envs.adapted import AdaptedEnvs
from ding_marl.envs.batched import BatchedEnv
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.players import RandomPlayer
from ding_marl.envs.runner import Episodes, Runner
from ding_marl.envs.seeding import SEED_IGNORED
from ding_marl.envs.source import EnvSource
from ding_marl.envs.spaces import children, kind_of
from ding_marl.envs.traits import PlayRecord, Traits
from ding_marl.errors import EnvError

_EPISODES, _STEPS = 200, 3000  # play until either is reached, but finish the episode
_LONGEST_EPISODE = 10_000
_CLASH_SHARE = 0.6  # of the time, at most
_LEAST_SHARE = 0.25  # of the time is for play, however slow the rest was
_PLAYING_SHARE = 0.75  # of the time for play; the rest is for playing the same seeds again
_COMPARED_EPISODES, _COMPARED_STEPS = 8, 50
_ONE_COPY = np.arange(1)

Opening = list[list[bytes]]  # the first moments of an episode


@dataclass
class Findings:
    facts: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    traits: Traits | None = None


def check_env(source: EnvSource, options: EnvOptions, seconds: float = 20, spent: float = 0) -> Findings:
    """Takes about `seconds`, of which `spent` are gone. A call of the environment is never cut short."""
    findings, deadline = Findings(), time.perf_counter() + seconds - spent
    # First, since play learns something from any time that is left, and a probe that is cut short nothing.
    for_probe = min(_CLASH_SHARE * seconds, seconds - spent)
    copies = Findings() if source.batched else _check_copies(source, for_probe)
    with contextlib.closing(source.make_one()) as env:
        runner, began = Runner(env, options), time.perf_counter()
        left = max(deadline - began, _LEAST_SHARE * seconds)
        try:
            openings = _check_episodes(runner, findings, began + _PLAYING_SHARE * left)
            repeats = _seeds_repeat(runner, openings, began + left)
            if repeats is None:
                findings.warnings.append("There was no time to check the seeds. Raise --seconds.")
            elif not repeats:
                source.notes.say("seed", SEED_IGNORED)
        except EnvError as error:
            findings.faults.append(str(error))
            copies = Findings()  # the probe will only have met the same fault
    findings.faults += copies.faults
    findings.warnings += copies.warnings
    findings.warnings += source.notes.said.values()
    return findings


def _check_copies(source: EnvSource, seconds: float) -> Findings:
    try:
        clash = clashes.find_clash(source, seconds)
    except clashes.Unsure as doubt:
        return Findings(warnings=[str(doubt)])
    if clash is None:
        return Findings()
    if clash.between_processes:
        return Findings(faults=[clash.in_words()])
    return Findings(warnings=[f"{clash.in_words()} Training will give each a process of its own."])


def _play(runner: Runner, seed: int) -> Iterator[list[np.ndarray] | None]:
    """One random episode, pausing after its reset, and after each step with the actions taken."""
    player, seeds = RandomPlayer(runner.env.spec, 1), np.array([seed])
    runner.reset(_ONE_COPY, seeds)
    player.reset(_ONE_COPY, seeds)
    yield None
    while True:
        runner.step(actions := player.act(runner.observed), np.ones(1, bool))
        yield actions
        if runner.outcome.done[0]:
            return


def _moment(runner: Runner, step: int) -> list[bytes]:
    return [
        array.tobytes() for array in tree.arrays((runner.observed, runner.outcome.reward if step else None))
    ]


def _check_episodes(runner: Runner, findings: Findings, deadline: float) -> list[Opening]:
    returns: list[float] = []
    rewards: list[np.ndarray] = []
    team_rewards: list[float] = []
    outside: set[str] = set()  # each field is named once, however many agents share the mistake
    openings: list[Opening] = []
    whole: list[Episodes] = []
    record = PlayRecord(runner)
    began, inspecting = time.perf_counter(), 0.0
    limit = max(_LONGEST_EPISODE, 2 * (runner.env.spec.time_limit or 0))
    while True:
        opening: Opening = []
        for step, actions in enumerate(_play(runner, len(returns))):
            paused = time.perf_counter()
            record.watch(_ONE_COPY, actions)
            for agent, name, problem in _values_outside(runner.env):
                if name not in outside:
                    outside.add(name)
                    # Bounds that the very first observation breaks were never kept, as Flatland's are not.
                    (findings.faults if rewards or step else findings.warnings).append(
                        f"Agent {agent!r}, step {step}: {problem}. Mend the value or widen the space. If the "
                        "value is meant, you can train as it is, since training does not read these bounds."
                    )
            if step < _COMPARED_STEPS and len(openings) < _COMPARED_EPISODES:
                opening.append(_moment(runner, step))
            if step:
                rewards.append(runner.outcome.reward[0].copy())
                team_rewards.append(runner.team_reward[0])
            inspecting += time.perf_counter() - paused
            if step >= limit or (step and paused > deadline):
                break
        openings += [opening] if opening else []
        if not runner.outcome.done[0]:
            break
        whole.append(runner.finished(_ONE_COPY))
        returns.append(float(whole[-1].returns[0]))
        if len(returns) >= _EPISODES or len(rewards) >= _STEPS or time.perf_counter() > deadline:
            break

    if not runner.outcome.done[0] and step >= limit:
        findings.faults.append(
            f"An episode had not ended after {step:,} random steps, and may never end. Set env.time_limit."
        )
    elif not returns:
        findings.warnings.append(
            f"Time ran out after {step:,} steps, so no episode's end was checked. Raise --seconds; if "
            "episodes never end, set env.time_limit."
        )
    rate = len(rewards) / (time.perf_counter() - began - inspecting)
    findings.facts.append(
        ("step rate", f"{rate:,.{0 if rate >= 10 else 2}f} steps/s for one copy, with these checks")
    )
    if returns:
        findings.facts.append(
            ("random play", f"mean return {np.mean(returns):.4g} over {len(returns)} episodes")
        )
    findings.traits = record.traits(whole)
    if returns or np.any(rewards):  # the reward may come at an end that was not reached
        _check_rewards(np.array(rewards), np.array(team_rewards), findings)
    return openings


def _check_rewards(paid: np.ndarray, team: np.ndarray, findings: Findings) -> None:
    """`paid` is [T, N], and `team` [T]."""
    if not paid.any():
        findings.warnings.append(
            "Random play earned no reward. If rewards are that sparse, try reward_model.type=icm."
        )
    elif (paid == paid[:, :1]).all() and not np.allclose(team, paid[:, 0], atol=0):
        findings.warnings.append(
            "Every agent gets the same reward. If it is one team reward, set env.team_reward=mean."
        )
    elif np.allclose(paid.sum(1), 0, atol=1e-6 * np.abs(paid).max()):
        findings.warnings.append("The rewards sum to zero. Use ippo or iql, or name one side with env.team.")


def _seeds_repeat(runner: Runner, openings: list[Opening], deadline: float) -> bool | None:
    """Whether the same seeds and actions give the same episodes; None if there was no time to see."""
    repeats = None
    for seed, opening in enumerate(openings):
        moments = _play(runner, seed)
        for step, moment in enumerate(opening):
            if time.perf_counter() > deadline:
                return repeats
            next(moments, None)
            repeats = moment == _moment(runner, step)
            if not repeats:
                return False
    return repeats


def _values_outside(env: BatchedEnv) -> Iterator[tuple[Any, str, str]]:
    if isinstance(env, AdaptedEnvs):
        tick, spaces = env.latest_tick(0), env.adapters[0].observation_spaces
        for agent in () if tick.done else tick.acting:
            for name, problem in _outside(spaces[agent], tick.observations[agent], "observation"):
                yield agent, name, problem


def _outside(space: Any, value: Any, name: str) -> Iterator[tuple[str, str]]:
    """Shapes and discrete values are checked on every step of every run; this adds the bounds."""
    kind = kind_of(space)
    if kind in ("Dict", "Tuple"):
        members = children(space)
        for key, member in members.items() if isinstance(members, Mapping) else enumerate(members):
            yield from _outside(member, value[key], f"{name}[{key!r}]")
    elif kind in ("Box", "MultiBinary") and np.size(value) == np.prod(space.shape):
        array = np.reshape(value, space.shape)
        low, high = (
            np.broadcast_to(getattr(space, side, bound), array.shape)
            for side, bound in (("low", 0), ("high", 1))
        )
        slack = 1e-6 * np.abs(array)  # float64 values against float32 bounds
        for index in map(tuple, np.argwhere((array + slack < low) | (array - slack > high))[:1].tolist()):
            bounds = f"{low[index]} to {high[index]}"
            yield name, f"{name}{list(index)} is {array[index]}, outside its space of {bounds}"
