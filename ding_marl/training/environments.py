"""Putting an environment's copies together with whoever plays the agents outside the team."""

import contextlib
import copy
import functools
from collections.abc import Callable
from typing import Any

from ding_marl.config import Component
from ding_marl.config.files import parse_yaml
from ding_marl.envs import BatchedEnv, EnvSpec
from ding_marl.envs.controllers import ControllerPlayer, load_controller, names_a_controller
from ding_marl.envs.generations import Generations
from ding_marl.envs.managers import InProcessOptions
from ding_marl.envs.managers.options import ManagerOptions
from ding_marl.envs.managers.subprocess import SubprocessEnvs
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.players import Player, RandomPlayer
from ding_marl.envs.restarts import Allowance, Restarting
from ding_marl.envs.runner import Runner
from ding_marl.envs.sides import EitherSide, other_agents, plays_both_sides
from ding_marl.envs.source import EnvSource
from ding_marl.envs.subteam import NarrowedPlayer, PartialPlayer, Subteam, View
from ding_marl.envs.watchdog import Watchdog
from ding_marl.errors import ConfigError, notice
from ding_marl.model.build import UserModel
from ding_marl.policy import Actor, Policy
from ding_marl.policy.acting import ActingNetwork, NetworkPlayer, SamplingPlayer
from ding_marl.policy.opponents import PoolPlayer
from ding_marl.registry import ENV_MANAGER_REGISTRY
from ding_marl.runs.folder import RunFolder
from ding_marl.training.loading import build_actor, read_team
from ding_marl.training.seating import explaining, on_the_side_of, seated


def team_spec(spec: EnvSpec, options: EnvOptions) -> EnvSpec:
    if options.team is None:
        return spec
    if plays_both_sides(spec, options):  # the global state would not say which side the team is on
        spec = spec.changed(state=None, state_entities=[])
    return spec.subteam(options.team)


def team_wrapper(
    spec: EnvSpec, options: EnvOptions, model: UserModel | None = None
) -> Callable[[BatchedEnv], BatchedEnv]:
    """A function that narrows copies of the environment to `env.team`. `model` is the team's own."""
    if options.team is None:
        return lambda env: env
    team = spec.subteam(options.team)
    # Each Subteam takes its spec from its own copies, since held-out ones have no global state.
    if options.others == "random":
        return lambda env: Subteam(env, team_spec(env.spec, options), RandomPlayer(env.spec, env.num_envs))
    rest = other_agents(spec, options)
    if options.others == "pool":
        return lambda env: Subteam(
            EitherSide(env, rest) if plays_both_sides(spec, options) else env,
            team_spec(env.spec, options),
            PoolPlayer(env.spec, spec.subteam(rest), env.num_envs),
        )
    if names_a_controller(options.others):
        load_controller(options.others)  # now, so that its file is sent to any workers on Ray
        return lambda env: Subteam(
            env, team_spec(env.spec, options), ControllerPlayer(load_controller(options.others), env, rest)
        )
    others = on_the_side_of(rest, _load_others(options.others, model), spec)
    spec.require_agents_of(others.spec, "the environment", f"the run '{options.others}'")
    if unplayed := [
        agent for agent in spec.agents if agent not in team.places and agent not in others.spec.places
    ]:
        raise ConfigError(
            f"The run '{options.others}' did not train {unplayed}. "
            "Set env.others to one that did, or to random."
        )
    return lambda env: Subteam(env, team_spec(env.spec, options), actor_player(others, env))


def _load_others(run: str, model: UserModel | None) -> Actor:
    """A run that was given a model of its user's gets a copy of this team's."""
    header, team = read_team(RunFolder.existing(run), "best")
    values = parse_yaml(header["config"])
    if "model" not in header["given"]:
        return build_actor(header, values, team, None)
    try:
        actor = build_actor(header, values, team, copy.deepcopy(model))
    except ConfigError as error:
        raise ConfigError(
            f"The run '{run}' in env.others was trained with a `model` from Python. Pass the same one here; "
            "or set env.others=FILE.py:FUNCTION, for a function that returns load_actor(run, model=...)."
        ) from error
    notice(f"The run '{run}' in env.others had a `model` from Python. It plays in a copy of this team's.")
    return actor


def actor_player(actor: Actor, env: BatchedEnv) -> Player:
    """`actor` playing its agents in every copy of `env`, whatever their order there."""
    player = (
        SamplingPlayer(actor.network, env.num_envs, actor.exploration, actor.env_step)
        if actor.sampled
        else NetworkPlayer(actor.network, env.num_envs)
    )
    if [group.agents for group in actor.spec.groups] == [group.agents for group in env.spec.groups]:
        return player
    if actor.spec.agent_num > env.spec.agent_num:
        return NarrowedPlayer(actor.spec, env.spec, player, env.num_envs)
    return PartialPlayer(View(env.spec, actor.spec), player, RandomPlayer(env.spec, env.num_envs))


def runner_maker(
    manager_options: Component, options: EnvOptions, spec: EnvSpec, model: UserModel | None = None
) -> Callable[[EnvOptions, EnvSource, int, int], Runner]:
    """A function that opens copies, from the options as they then stand, their source, their number and a
    seed. It can be sent to Ray.
    """
    manager = ENV_MANAGER_REGISTRY.get(manager_options.type)
    allowance = Allowance(manager_options.max_restarts if isinstance(manager_options, ManagerOptions) else 0)
    narrow = team_wrapper(spec, options, model)
    return functools.partial(_make_runner, manager, manager_options, allowance, narrow)


def _make_runner(
    manager: Any,
    manager_options: Component,
    allowance: Allowance,
    narrow: Callable[[BatchedEnv], BatchedEnv],
    options: EnvOptions,
    source: EnvSource,
    copies: int,
    seed: int,
) -> Runner:
    env = manager.make(source, copies, manager_options, seed)
    if source.batched:
        env = Generations(env, source.make_batched)
    watchdog: contextlib.AbstractContextManager = contextlib.nullcontext()
    if not (in_workers := isinstance(env, SubprocessEnvs)):  # which watches its workers itself
        watchdog = Watchdog(
            manager_options.step_timeout if isinstance(manager_options, InProcessOptions) else None
        )
    if allowance.most:  # a rebuild may take longer than a step, so it is not watched
        env, watchdog = Restarting(env, allowance, watchdog), contextlib.nullcontext()
    try:
        if in_workers and names_a_controller(options.others):
            raise ConfigError(
                "A controller in env.others plays beside its copy of the environment, which is now in a "
                "worker. Set env_manager.type=base, or collect on Ray with collector.type=ray."
            )
        runner = Runner(narrow(env), options, watchdog=watchdog)
        runner.in_workers = in_workers
        return runner
    except BaseException:
        env.close()
        raise


def held_out_network(
    policy: Policy, held_out: EnvSpec, training: EnvSpec, model: UserModel | None
) -> ActingNetwork:
    """The policy's own; or, if `env.eval_kwargs` changes the team, one for that team to copy weights into."""
    try:
        held_out.require_agents_of(training, "the environment of env.eval_kwargs", "the training environment")
        if held_out.agents != training.agents:
            raise ConfigError(
                f"With env.eval_kwargs the agents are {held_out.agents}, not {training.agents}."
            )
    except ConfigError as misfit:
        with explaining(misfit):
            if policy.env_options.team is not None:
                raise ConfigError("With env.team, keep the same agents and spaces.") from None
            network = seated(policy.actor(), held_out, copy.deepcopy(model)).network.to(policy.device)
        policy.backend.accelerate(network)
        return network
    return policy.acting
