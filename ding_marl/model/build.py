"""From a config's model section, or a user's own model, to the networks that a policy calls."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

from ding_marl.config import Component
from ding_marl.config.imports import describe_failure
from ding_marl.envs import EnvSpec
from ding_marl.errors import ConfigError, notice
from ding_marl.model.havac import HAVAC, HAVACOptions
from ding_marl.model.maqac import MAQACActor
from ding_marl.model.network import Network, PlainModule, Spread
from ding_marl.model.options import ModelOptions
from ding_marl.model.q_agent import QAgent
from ding_marl.model.rnn import RNNLayer
from ding_marl.model.shapes import InputShape, Needs, OutputShape
from ding_marl.model.team import ActorCritic, Seat, SeatedNetworks, TeamInput, TeamNetwork
from ding_marl.registry import MODEL_REGISTRY

UserModel = nn.Module | Callable[[EnvSpec], nn.Module]


class Networks(NamedTuple):
    model: nn.Module  # as the user knows it
    actor: TeamNetwork
    critic: SeatedNetworks | None


def build_networks(spec: EnvSpec, needs: Needs, options: Component, model: UserModel | None) -> Networks:
    entry = MODEL_REGISTRY.get(options.type)
    if model is None and entry in (QAgent, HAVAC, MAQACActor):
        fitting = {None: "q_agent", "joint_action": "maqac"}.get(needs.critic, "havac")
        if entry is not MODEL_REGISTRY.get(fitting):
            raise ConfigError(
                f"This policy cannot use the model '{options.type}'. Set policy.model.type={fitting}."
            )
        if entry is HAVAC and not any(output.continuous for output in needs.outputs):
            options.refuse_unused("no agent has continuous actions", "sigma_type", "bound_type")
        return _build_own(spec, needs, options)
    if not isinstance(model, nn.Module):
        try:
            model = entry(spec, **options.arguments()) if model is None else model(spec)
        except Exception as error:
            raise ConfigError(
                f"Could not build the model from the environment's spec: {describe_failure(error)}"
            ) from error
        if not isinstance(model, nn.Module):
            raise ConfigError(
                f"The model's function returned a {type(model).__name__}. Return a torch.nn.Module."
            )
    networks = _adopt(spec, needs, options, model)
    if isinstance(options, ModelOptions) and (needs.critic is None or isinstance(model, HAVAC | ActorCritic)):
        defaults = type(options)().arguments()
        if unused := [key for key, value in options.arguments().items() if value != defaults[key]]:
            notice(
                "The given model replaces the config's, so these keys of policy.model are unused: "
                f"{', '.join(unused)}."
            )
    _try_out("model", networks.actor, spec, needs.inputs, [group.action.output_size for group in spec.groups])
    return networks


def _build_own(spec: EnvSpec, needs: Needs, options: Any) -> Networks:
    seats = _seats(spec, needs.sharing, options.agent_id)
    inputs = _with_ids(needs.inputs, seats)
    if needs.critic_inputs is None:
        kind = QAgent if needs.critic is None else MAQACActor
        agents = [
            kind(inputs[s.span.start], needs.outputs[s.span.start], **options.arguments()) for s in seats
        ]
        team = SeatedNetworks(agents, seats)
        return Networks(team, team, None)
    local = needs.critic == "local"
    havac = HAVAC(
        inputs,
        _with_ids(needs.critic_inputs, seats) if local else needs.critic_inputs,
        needs.outputs,
        spec.agent_num,
        shared_actors=needs.sharing,
        shared_critics=needs.sharing if local else [range(spec.agent_num)] if needs.critic == "team" else [],
        **options.arguments(),
    )
    return _seat_havac(havac, seats, local)


def _seat_havac(havac: HAVAC, seats: list[Seat], local: bool) -> Networks:
    agents: list[Any] = list(havac.agent_models)
    actor = SeatedNetworks([agents[seat.span.start].actor for seat in seats], seats)
    if local:
        return Networks(
            havac, actor, SeatedNetworks([agents[seat.span.start].critic for seat in seats], seats)
        )
    critics = [agent.critic for agent in agents]
    return Networks(havac, actor, _central(critics[:1] if len(set(critics)) == 1 else critics))


def _central(critics: list[Network]) -> SeatedNetworks:
    """Each critic sees the one global state, which comes as a group of one."""
    return SeatedNetworks(critics, [Seat(0, slice(0, 1), slice(k, k + 1)) for k in range(len(critics))])


def _adopt(spec: EnvSpec, needs: Needs, options: Component, model: nn.Module) -> Networks:
    alone = _seats(spec, [[agent] for agent in range(spec.agent_num)], False)
    if isinstance(model, HAVAC | ActorCritic) and needs.critic is None:
        raise ConfigError(
            "This policy learns Q values and has no critic. Give it a module that returns a Q value for "
            "each action."
        )
    if isinstance(model, HAVAC | ActorCritic) and needs.critic == "joint_action":
        raise ConfigError(
            "This policy's critic values the joint action, and is built from policy.model. Give it only the "
            "actor: a module that returns a logit for each choice and a mean for each continuous dimension."
        )
    if isinstance(model, HAVAC):
        for name, given, wanted in (
            ("agent_obs_shape", model.inputs, needs.inputs),
            ("global_obs_shape", model.critic_inputs, needs.critic_inputs),
            ("action_shape", model.outputs, needs.outputs),
        ):
            if given != wanted:
                raise ConfigError(
                    f"The model's {name} is {list(map(str, given))}, but agents {spec.agents} need "
                    f"{list(map(str, wanted or ()))} under this policy. Build the HAVAC with those."
                )
        return _seat_havac(model, alone, needs.critic == "local")

    own_actor = model.actor if isinstance(model, ActorCritic) else model
    seats = alone if isinstance(own_actor, nn.ModuleList) else _seats(spec, needs.sharing, False)
    if isinstance(own_actor, TeamNetwork):
        actor = own_actor
    else:
        outputs = [needs.outputs[seat.span.start] for seat in seats]
        actor = SeatedNetworks(list(map(_wrap, _one_each(own_actor, len(seats)), outputs)), seats)
    if needs.critic_inputs is None:
        return Networks(model, actor, None)
    if not isinstance(model, ActorCritic):
        return Networks(
            model,
            actor,
            _build_own(spec, needs, options if isinstance(options, HAVACOptions) else HAVACOptions()).critic,
        )
    count = len(seats) if needs.critic == "local" else 1 if needs.critic == "team" else spec.agent_num
    critics = [_wrap(module, OutputShape()) for module in _one_each(model.critic, count)]
    critic = SeatedNetworks(critics, seats) if needs.critic == "local" else _central(critics)
    _try_out(
        "critic",
        critic,
        spec if needs.critic == "local" else None,
        needs.critic_inputs,
        [1] * len(spec.groups),
    )
    return Networks(model, actor, critic)


def _one_each(module: nn.Module, count: int) -> list[nn.Module]:
    if not isinstance(module, nn.ModuleList):
        return [module, *(copy.deepcopy(module) for _ in range(count - 1))]
    if len(module) != count:
        raise ConfigError(
            f"The ModuleList has {len(module)} modules, but {count} are needed, one for each agent."
        )
    return list(module)


def _wrap(module: nn.Module, output: OutputShape) -> Network:
    if any(isinstance(part, nn.RNNBase | RNNLayer) for part in module.modules()):
        raise ConfigError(
            "A plain module is given rows of unrelated agents and steps, which its recurrent layer would "
            "read as one sequence. Subclass ding_marl.model.TeamNetwork to keep a state."
        )
    return Network(PlainModule(module), None, Spread(output) if output.continuous else nn.Identity())


def _seats(spec: EnvSpec, sharing: list[list[int]], with_id: bool) -> list[Seat]:
    seats = []
    for agents in sharing:
        number, member, place = spec.places[spec.agents[agents[0]]]
        size = len(agents)
        seats.append(
            Seat(number, slice(member, member + size), slice(place, place + size), with_id and size > 1)
        )
    return seats


def _with_ids(shapes: list[InputShape], seats: list[Seat]) -> list[InputShape]:
    return [
        shape.widened(seat.with_id * (seat.span.stop - seat.span.start))
        for seat in seats
        for shape in shapes[seat.span]
    ]


def _try_out(
    role: str, network: TeamNetwork, spec: EnvSpec | None, shapes: list[InputShape], sizes: list[int]
) -> None:
    """Run a user's network once, so that a misfit is found before training. No `spec`: a central critic."""
    groups = [(group.size, shapes[group.span.start]) for group in spec.groups] if spec else [(1, shapes[0])]
    obs = [
        [torch.zeros(2, 3, size, *part) for part in ((shape.vector,), *shape.images)]
        for size, shape in groups
    ]
    agent_num = len(shapes)
    advice = (
        f"It must map inputs of shape {' or '.join(str(shape) for _, shape in groups)} to one number for "
        "each "
        "choice and each continuous dimension (a critic: to one value). For unequal agents, give a "
        "ModuleList."
    )
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise ConfigError(f"The {role} has no parameters to train. Give it some, or leave it out.")
    try:
        with torch.no_grad():
            inputs = TeamInput(obs, torch.ones(2, 3, agent_num, dtype=torch.bool), None, None)
            outputs, _ = network.cpu().eval()(inputs, torch.zeros(3, agent_num, network.hidden_size))
    except Exception as error:
        raise ConfigError(
            f"The {role} failed on this environment: {describe_failure(error)}\n{advice}"
        ) from error
    for output, size, (members, _) in zip(outputs, sizes, groups):
        if output.shape[-1] != size or (spec and output.shape[:-1] != (2, 3, members)):
            raise ConfigError(
                f"The {role} gave shape {tuple(output.shape)} where {(2, 3, members, size)} is needed. "
                f"{advice}"
            )
