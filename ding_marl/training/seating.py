"""Putting trained weights into networks for another number of agents or entities."""

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ding_marl.config.files import merge
from ding_marl.envs import EnvSpec, Group
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.sides import other_agents, plays_both_sides
from ding_marl.envs.source import EnvSource
from ding_marl.envs.spaces import summarize
from ding_marl.errors import ConfigError
from ding_marl.model.build import UserModel, is_built_in
from ding_marl.model.shapes import InputShape
from ding_marl.policy import Actor, Policy, PolicyOptions
from ding_marl.policy.base import load_weights
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.training.process import seeded_globals

_HOW_TO_SCORE = (
    "team_reward",
    "time_limit",
    "action_bins",
    "image_size",
    "image_layout",
    "entities",
    "max_entities",
    "respawn",
    "seed_globals",
    "info_metrics",
    "info_keys",
    "team",
    "others",
    "pool",
)
_TO_SHARE = "train with policy.share_params=true and policy.model.agent_id=false"
_TO_READ_SETS = "declare env.entities and train with policy.entities.use=true"


def build_policy(spec: EnvSpec, options: PolicyOptions, env_options: Any, model: UserModel | None) -> Policy:
    """On the CPU, to be given weights."""
    options = options.model_copy(update={"cuda": False, "device": None})
    with torch.random.fork_rng(devices=[]):  # the initial weights must not shift the caller's stream
        return POLICY_REGISTRY.get(options.type)(spec, options, env_options, model, np.random.SeedSequence(0))


def options_to_play(actor: Any, env_fn: Any, given: Mapping[str, Any] | None) -> EnvOptions:
    """A trained actor brings the keys that say how its environment was read."""
    values = actor.env_options.model_dump(include={*_HOW_TO_SCORE}) if isinstance(actor, Actor) else {}
    if "entities" in (given or {}) and not (given or {})["entities"]:
        values.pop("entities", None)
    if (given or {}).get("others", "pool") != "pool":
        values.pop("pool", None)
    return EnvOptions.parse(
        merge(values, given or {}) | ({"env_id": env_fn} if isinstance(env_fn, str) else {})
    )


def seated_in(actor: Actor, options: EnvOptions, env_fn: Any = None, model: UserModel | None = None) -> Actor:
    """For the team of that environment, which is opened to see its spaces."""
    factory = None if isinstance(env_fn, str) else env_fn
    with seeded_globals(0), contextlib.closing(EnvSource(options, factory, evaluation=True)) as source:
        found = seated_if_needed(actor, source.spec, options, model)
    found.env_options = options
    return found


def seated_if_needed(
    actor: Actor, spec: EnvSpec, options: EnvOptions, model: UserModel | None = None
) -> Actor:
    """`spec` is the whole environment's."""
    team = spec if options.team is None else spec.subteam(options.team)
    actor = on_the_side_of(team.agents, actor, spec)
    try:
        spec.require_agents_of(actor.spec, "the environment", "the trained team")
        actor.spec.require_agents_of(team, "the trained team", "the environment")
    except ConfigError as misfit:
        with explaining(misfit):
            return seated(actor, team, model)
    return actor


def on_the_side_of(agents: Sequence[Any], actor: Actor, whole: EnvSpec) -> Actor:
    """`actor`; or, if it has learned both sides and these `agents` are the other one, a copy for them."""
    try:
        if not plays_both_sides(whole, actor.env_options) or agents != other_agents(whole, actor.env_options):
            return actor
    except ConfigError:  # this is not the run's environment
        return actor
    groups = zip(actor.spec.description["groups"], whole.subteam(agents).description["groups"])
    spec = actor.spec.changed(groups=[old | {"agents": new["agents"]} for old, new in groups])
    network = copy.deepcopy(actor.network)
    network.spec = spec
    renamed = Actor(network, actor.exploration, actor.env_options, actor.env_step, actor.sampled)
    renamed.model, renamed.options, renamed.has_own_model = actor.model, actor.options, actor.has_own_model
    return renamed


@contextlib.contextmanager
def explaining(misfit: ConfigError) -> Iterator[None]:
    """Puts how two teams differ before the reason why weights cannot move between them."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{misfit} {error}") from None


def seated(actor: Actor, spec: EnvSpec, model: UserModel | None = None) -> Actor:
    """A copy of `actor` for the team of `spec`, or a ConfigError that says what to train with."""
    if actor.options is None or (actor.has_own_model and model is None):
        raise ConfigError("For a team with a model of your own, use load_actor(run, model=..., env_fn=...).")
    require_transfer(actor.spec, spec, actor.options, model is not None)
    if not actor.spec.has_entities:
        spec = spec.without_entities()
    policy = build_policy(spec, actor.options, actor.env_options, model)
    try:
        load_weights(policy.acting, actor.network.state_dict())
    except ConfigError:
        raise ConfigError(why_weights_differ(actor.options)) from None
    policy.env_step, policy.plays_sampled = actor.env_step, actor.sampled
    return policy.actor()


def require_transfer(then: EnvSpec, now: EnvSpec, options: PolicyOptions, has_own_model: bool) -> None:
    """Refuse unless the inputs and outputs of the team `then` mean the same for the team `now`."""
    if len(then.groups) != len(now.groups) or then.turn_based != now.turn_based:
        raise ConfigError("Weights move only between teams with the same kinds of agent, in the same order.")
    for old, new in zip(then.groups, now.groups):
        if old.entities and not new.entities:
            names = [each["name"] for each in old.entities]
            raise ConfigError(f"The team reads the sets {names}. Declare them here too, with env.entities.")
        if old.entities and _meaning(old) != _meaning(new):
            raise ConfigError(
                f"Only the number of entities may change, but it saw {_in_words(old)}, and here sees "
                f"{_in_words(new)}."
            )
        if not old.entities and any(
            getattr(old, side).description != getattr(new, side).description
            for side in ("observation", "action")
        ):
            raise ConfigError(f"For observations or actions that grow with the task, {_TO_READ_SETS}.")
    knows_who = is_built_in(options.model) and not has_own_model and options.model.agent_id
    same_agents = [group.agents for group in then.groups] == [group.agents for group in now.groups]
    if not same_agents and (knows_who or not options.share_params):
        raise ConfigError(f"To play with other agents, {_TO_SHARE}.")


def why_weights_differ(options: PolicyOptions) -> str:
    if options.type == "mat":
        return "MAT's weights depend on the team's size. Train with another policy, such as mappo."
    if getattr(options, "last_action", False):
        return "The last action is an input, and the actions differ. Train with policy.last_action=false."
    return f"Its weights depend on the team's size. Use a built-in model, and {_TO_SHARE}."


def _meaning(group: Group) -> Sequence[Any]:
    shape = InputShape.of(group.observation.parts, group.entities)
    pointed = sum(len(each.actions) for each in shape.sets)
    action = group.action
    return (
        shape.own,
        shape.images,
        [(each.name, each.width, each.varies, each.kept, each.joins) for each in shape.sets],
        (len(action.branches), action.choices - pointed, action.continuous)
        if pointed
        else action.description,
    )


def _in_words(group: Group) -> str:
    shape = InputShape.of(group.observation.parts, group.entities)
    sets = ", ".join(f"{each.name} {each.count}x{each.width}" for each in shape.sets)
    others = shape.own - sum(each.varies for each in shape.sets)
    return f"{sets} and {others} other numbers, with the action {summarize(group.action.description)}"
