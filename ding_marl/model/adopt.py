"""Fitting a user's own module to a role, or saying why it does not fit."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ding_marl.config.imports import describe_failure
from ding_marl.errors import ConfigError
from ding_marl.model.auxiliary import set_aside_losses
from ding_marl.model.havac import HAVAC
from ding_marl.model.layers import GaussianHead, Network, RNNLayer
from ding_marl.model.own_critics import JointQ, OwnCounterfactualCritic, OwnJointCritics, TeamCritic
from ding_marl.model.role import Role, central_slices
from ding_marl.model.shapes import InputShape, OutputShape
from ding_marl.model.team import AgentNetworks, CriticInput, TeamInput, TeamNetwork


class PlainModule(nn.Module):
    """Runs a user's module, which knows nothing of time or teams, on rows: one argument for each part."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, parts: Sequence[Tensor]) -> Tensor:
        leading = parts[0].shape[:-1]
        rows = [part.flatten(0, len(leading) - 1) for part in parts if part.shape[-1]]
        return set_aside_losses(self.module, self.module(*rows)).reshape(*leading, -1)


def adopt(module: nn.Module, role: Role) -> nn.Module:
    """`module` in the form in which a policy calls that role's network."""
    if isinstance(module, HAVAC):
        half = _half_of(module, role)
        if not role.is_critic:
            _try_out(half, role)  # its user may have replaced any layer
        return half
    if role.action_size:
        critics = [
            _joint_q(each, role) for each in _one_each(module, role.count, "critic", _with_new_weights)
        ]
        if role.kind == "counterfactual":
            return OwnCounterfactualCritic(critics[0], role)
        return OwnJointCritics(critics, role.value_norm)
    if isinstance(module, TeamNetwork):
        if role.kind == "local" and role.spec.turn_based:
            raise ConfigError(
                "In a game of turns each agent is valued at its own last move, so its critic cannot read the "
                "team. Give a plain module."
            )
        _try_out(module, role)
        width = 1 if role.kind == "team" else role.spec.agent_num
        return TeamCritic(module, width) if role.is_critic else module
    slices = role.slices()
    outputs = [OutputShape() if role.is_critic else role.shapes(served)[1] for served in slices]
    team = AgentNetworks(
        list(map(_wrap, _one_each(module, len(slices), "agent", copy.deepcopy), outputs)), slices
    )
    _try_out(team, role, plain=True)
    return team


def _half_of(havac: HAVAC, role: Role) -> AgentNetworks:
    if role.kind == "q":
        raise ConfigError(
            "This policy learns Q values and has no critic. Give it a module that returns a Q "
            "value for each action."
        )
    if role.kind not in HAVAC.Options.roles:
        raise ConfigError(
            "This policy's critic values the joint action, which a HAVAC's does not. Give it an actor, or "
            "ActorCritic(actor, critic)."
        )
    shapes: dict[str, Any] = {"global_obs_shape": (havac.critic_inputs, role.inputs)}
    if not role.is_critic:
        shapes = dict(agent_obs_shape=(havac.inputs, role.inputs), action_shape=(havac.outputs, role.outputs))
    for name, (given, wanted) in shapes.items():
        if given != wanted:
            raise ConfigError(
                f"The model's {name} is {list(map(str, given))}, but agents {role.spec.agents} need "
                f"{list(map(str, wanted))} under this policy. Build the HAVAC with those."
            )
    networks: list[Any] = [agent.critic if role.is_critic else agent.actor for agent in havac.agent_models]
    if role.kind in ("team", "per_agent"):
        networks = networks[:1] if len(set(networks)) == 1 else networks
        return AgentNetworks(networks, central_slices(len(networks)))
    return AgentNetworks(networks, dataclasses.replace(role, share_params=False).slices())


def _joint_q(module: nn.Module, role: Role) -> JointQ:
    if not isinstance(module, TeamNetwork):
        network = _wrap(module, OutputShape())
        _try_out(AgentNetworks([network], central_slices(1)), role, plain=True)
        return JointQ(network, role)
    if module.hidden_size:
        raise ConfigError(
            "A critic of the joint action is also asked about actions that were not taken, so one of your "
            "own cannot keep a recurrent state. Set its hidden_size to 0."
        )
    _try_out(module, role)
    return JointQ(TeamCritic(module, 1), role)


def _one_each(module: nn.Module, count: int, what: str, another: Any) -> list[nn.Module]:
    if not isinstance(module, nn.ModuleList):
        return [module, *(another(module) for _ in range(count - 1))]
    if len(module) != count:
        raise ConfigError(
            f"The ModuleList has {len(module)} modules, but {count} are needed, one for each {what}."
        )
    return list(module)


def _with_new_weights(module: nn.Module) -> nn.Module:
    """Twins that began equal would learn from equal batches, and stay equal."""
    twin = copy.deepcopy(module)
    for layer in twin.modules():
        getattr(layer, "reset_parameters", lambda: None)()
    if all(map(torch.equal, twin.parameters(), module.parameters())):
        raise ConfigError(
            "This policy has twin critics, which must start from different weights, and no layer of this one "
            "has a reset_parameters() that draws new ones. Give a ModuleList of two, or a "
            "function that makes one."
        )
    return twin


def _wrap(module: nn.Module, output: OutputShape) -> Network:
    if any(isinstance(part, nn.RNNBase | RNNLayer) for part in module.modules()):
        raise ConfigError(
            "A plain module is given rows of unrelated agents and steps, which its recurrent layer would "
            "read as one sequence. Subclass ding_marl.model.TeamNetwork to keep a state."
        )
    return Network(PlainModule(module), None, GaussianHead(output) if output.continuous else nn.Identity())


def _try_out(network: TeamNetwork, role: Role, plain: bool = False) -> None:
    """Run a user's network once, so that a misfit is found before training."""

    def zeros(members: int, shape: InputShape) -> list[Tensor]:
        return [torch.zeros(2, 3, members, *part) for part in ((shape.vector,), *shape.images)]

    spec, name = role.spec, "critic" if role.is_critic else "model"
    groups = [(group.size, role.inputs[group.span.start]) for group in spec.groups]
    wanted = [[(2, 3, g.size, 1 if role.is_critic else g.action.output_size) for g in spec.groups]]
    advice = (
        f"It must map inputs of shape {' or '.join(dict.fromkeys(str(shape) for _, shape in groups))} to "
        + ("one value." if role.is_critic else "one number for each choice and each continuous dimension.")
        + " For unequal agents, give a ModuleList."
    )
    if role.is_critic and not plain:
        groups = [(group.size, InputShape.of(group.observation.parts)) for group in spec.groups]
        wanted += [[(2, 3, 1, 1)]] * (role.kind not in ("local", "per_agent"))
        advice = "It takes a CriticInput, and must give a value for each agent of each group."
    elif isinstance(network, AgentNetworks) and role.is_critic and role.kind != "local":
        groups, wanted = [(1, role.inputs[0])], [[(2, 3, len(network.slices), 1)]]
    inputs: Any = TeamInput(
        [zeros(*group) for group in groups], torch.ones(2, 3, spec.agent_num, dtype=torch.bool), None, None
    )
    if role.is_critic and not plain:
        action = torch.zeros(2, 3, role.action_size) if role.action_size else None
        inputs = CriticInput(*inputs, state=zeros(1, role.state), action=action)  # type: ignore[misc]
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise ConfigError(f"The {name} has no parameters to train. Give it some, or leave it out.")
    try:
        with torch.no_grad():
            outputs, _ = network.cpu().eval()(inputs, torch.zeros(3, spec.agent_num, network.hidden_size))
            found = [tuple(output.shape) for output in outputs]
    except Exception as error:
        if any(parameter.dtype != torch.float32 for parameter in network.parameters()):
            advice = f"Its inputs are float32, and not all its weights are. Call .float() on it.\n{advice}"
        raise ConfigError(
            f"The {name} failed on this environment: {describe_failure(error)}\n{advice}"
        ) from error
    if found not in wanted:
        raise ConfigError(f"The {name} gave shapes {found} where {wanted[0]} are needed. {advice}")
