"""HAVAC: the heterogeneous-agent value actor-critic model."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from ding_marl.config import option
from ding_marl.errors import ConfigError
from ding_marl.model.di_engine_calls import call_as_di_engine
from ding_marl.model.layers import (
    MLP,
    Activation,
    Encoder,
    GaussianHead,
    Network,
    RNNLayer,
    initialize_orthogonally,
)
from ding_marl.model.options import ModelOptions, Sizes
from ding_marl.model.role import Role
from ding_marl.model.shapes import InputShape, OutputShape
from ding_marl.model.team import AgentNetworks
from ding_marl.registry import MODEL_REGISTRY
from ding_marl.rl.distributions import mask_scores


class HAVACOptions(ModelOptions):
    roles = ("policy", "team", "per_agent", "local")
    actor_keys = (
        "actor_head_hidden_size",
        "actor_head_layer_num",
        "sigma_type",
        "initial_sigma",
        "bound_type",
        "equal_init",
    )

    encoder_hidden_size_list: Sizes = option(
        [64, 64], "Widths of the encoders' layers; the recurrent layer has the last.", min_length=1
    )
    actor_head_hidden_size: int = option(64, "Width of the hidden layers in an actor's head.", ge=1)
    actor_head_layer_num: int = option(0, "Hidden layers in an actor's head.", ge=0)
    critic_head_hidden_size: int = option(64, "Width of the hidden layers in a critic's head.", ge=1)
    critic_head_layer_num: int = option(0, "Hidden layers in a critic's head.", ge=0)
    sigma_type: Literal["independent", "happo"] = option(
        "independent",
        "A continuous action's deviation: a free parameter, or `happo` for one bounded by a sigmoid.",
    )
    initial_sigma: float | None = option(
        None, "The `independent` deviation at first, where the bounds are ±1. Default: 0.61.", ge=0.01, le=1
    )
    bound_type: Literal["tanh"] | None = option(
        None, "`tanh` keeps the mean of a continuous action within its bounds."
    )
    equal_init: bool = option(
        True, "Start the separate actors of agents with equal spaces from equal weights."
    )

    @model_validator(mode="after")
    def _heads_have_layers(self) -> Self:
        for role in ("actor", "critic"):
            if not getattr(self, f"{role}_head_layer_num"):
                self.refuse_unused(f"{role}_head_layer_num is 0", f"{role}_head_hidden_size")
        return self

    @model_validator(mode="after")
    def _sigma_is_free(self) -> Self:
        if self.sigma_type != "independent":
            self.refuse_unused(f"sigma_type is {self.sigma_type}", "initial_sigma")
        return self

    def build(self, role: Role) -> AgentNetworks:
        slices = role.slices(self.agent_id)
        shapes = [role.shapes(served) for served in slices]
        if role.is_critic:
            return AgentNetworks([self.critic(inputs) for inputs, _ in shapes], slices)
        if not any(output.continuous for output in role.outputs):
            self.refuse_unused("no agent has continuous actions", "sigma_type", "initial_sigma", "bound_type")
        return AgentNetworks(self.actors(shapes), slices)

    def whole(self, actor: Any, critic: Any, roles: tuple[Role, Role]) -> "HAVAC":
        return HAVAC.of(actor, critic, roles)

    def actors(self, shapes: Sequence[tuple[InputShape, OutputShape]]) -> list[Network]:
        built: list[Network] = []
        for inputs, output in shapes:
            first = shapes.index((inputs, output))
            if self.equal_init and first < len(built):
                built.append(copy.deepcopy(built[first]))
                continue
            gaussian = GaussianHead(output, self.sigma_type, self.bound_type, self.initial_sigma)
            head = [self.actor_head_hidden_size] * self.actor_head_layer_num
            size = sum(output.branches) + output.continuous
            built.append(self._network(inputs, head, size, 0.01, gaussian if output.continuous else None))
        return built

    def critic(self, inputs: InputShape) -> Network:
        return self._network(
            inputs, [self.critic_head_hidden_size] * self.critic_head_layer_num, 1, 0.1, None
        )

    def _network(
        self, inputs: InputShape, head_sizes: list[int], size: int, gain: float, ending: nn.Module | None
    ) -> Network:
        width = self.encoder_hidden_size_list[-1]
        head = MLP([width, *head_sizes], size, self.activation, self.norm_type)
        network = Network(
            Encoder(inputs, self.encoder_hidden_size_list, self.activation, self.norm_type),
            RNNLayer(self.lstm_type, width, width, self.res_link) if self.use_lstm else None,
            head if ending is None else nn.Sequential(head, ending),
        )
        initialize_orthogonally(network, list(head)[-1], gain)
        return network


class HAVACAgent(nn.Module):
    """One agent's actor, which sees its observation, and critic, which sees the global state.

    The arguments are HAVAC's, without `agent_num`. Two ready networks may stand in for the first two shapes.
    """

    mode: ClassVar[list[str]] = ["compute_actor", "compute_critic", "compute_actor_critic"]
    critic_id: Tensor | None = None  # for a local critic of the team: what it reads after `agent_state`

    def __init__(
        self,
        agent_obs_shape: Any = None,
        global_obs_shape: Any = None,
        action_shape: Any = None,
        *settings: Any,
        actor: Any = None,
        critic: Any = None,
        output: Any = None,
        **named: Any,
    ) -> None:
        super().__init__()
        if isinstance(agent_obs_shape, nn.Module):
            actor, critic, output = agent_obs_shape, critic or global_obs_shape, output or action_shape
        elif actor is None:
            team = HAVAC([agent_obs_shape], [global_obs_shape], [action_shape], 1, *settings, **named)
            agent: Any = team.agent_models[0]
            actor, critic, output = agent.actor, agent.critic, agent.output
        self.actor, self.critic, self.output = actor, critic, output

    def forward(self, inputs: Mapping[str, Any], mode: str, inference: bool = False) -> dict[str, Any]:
        if mode not in self.mode:
            raise ConfigError(f"Unknown mode '{mode}'. Choose from: {', '.join(self.mode)}.")
        return getattr(self, mode)(inputs, inference)

    def compute_actor(self, inputs: Mapping[str, Any], inference: bool = False) -> dict[str, Any]:
        output, result = self._run("actor", "agent_state", inputs, inference)
        choices = sum(self.output.branches)
        if self.output.continuous:
            mu, log_sigma = output[..., choices:].chunk(2, -1)
            result["logit"] = {"mu": mu, "sigma": log_sigma.exp()}  # as DI-engine nests them
            result |= result["logit"]
        if choices:
            mask = inputs["obs"].get("action_mask")
            result["logit"] = mask_scores(output[..., :choices], None if mask is None else mask.bool())
        return result

    def compute_critic(self, inputs: Mapping[str, Any], inference: bool = False) -> dict[str, Any]:
        key = "global_state" if self.critic_id is None else "agent_state"
        output, result = self._run("critic", key, inputs, inference)
        return result | {"value": output.squeeze(-1)}

    def compute_actor_critic(self, inputs: Mapping[str, Any], inference: bool = False) -> dict[str, Any]:
        result = self.compute_actor(inputs, inference) | self.compute_critic(inputs, inference)
        return {key: value for key, value in result.items() if key != "next_state"}

    def _run(
        self, role: str, key: str, inputs: Mapping[str, Any], inference: bool
    ) -> tuple[Tensor, dict[str, Any]]:
        network, parts = getattr(self, role), inputs["obs"][key]
        if isinstance(parts, Tensor):
            is_image = any(isinstance(module, nn.Conv2d | nn.Flatten) for module in network.modules())
            parts = [parts.new_empty(*parts.shape[:-3], 0), parts] if is_image else [parts]
        parts, state = [part.float() for part in parts], inputs.get(f"{role}_prev_state")
        if role == "critic" and self.critic_id is not None:
            parts[0] = torch.cat([parts[0], self.critic_id.to(parts[0]).expand(*parts[0].shape[:-1], -1)], -1)
        found = call_as_di_engine(network, network.rnn, parts, state, inputs.get("reset"), None, inference)
        output, result = found.pop("output"), {f"{role}_{name}": value for name, value in found.items()}
        return output, result | found if inference and network.rnn else result


@MODEL_REGISTRY.register("havac")
class HAVAC(nn.Module):
    """An actor and a critic for each agent.

    A shape is a size, or a tuple: (C, H, W) for an image, the branches for a multi-discrete action.
    Give one for all agents, or a list with one for each. `shared_actors` and `shared_critics` list
    sets of agents that use one network.
    """

    Options = HAVACOptions
    mode = HAVACAgent.mode

    def __init__(
        self,
        agent_obs_shape: Any,
        global_obs_shape: Any,
        action_shape: Any,
        agent_num: int,
        use_lstm: bool = False,
        lstm_type: str = "gru",
        encoder_hidden_size_list: Sequence[int] = (128, 128, 64),
        actor_head_hidden_size: int = 64,
        actor_head_layer_num: int = 2,
        critic_head_hidden_size: int = 64,
        critic_head_layer_num: int = 1,
        action_space: str | Sequence[str] = "discrete",
        activation: Activation = "relu",
        norm_type: str | None = None,
        sigma_type: str = "independent",
        bound_type: str | None = None,
        res_link: bool = False,
        *,
        equal_init: bool = False,
        shared_actors: Sequence[Sequence[int]] = (),
        shared_critics: Sequence[Sequence[int]] = (),
    ) -> None:
        super().__init__()
        self.agent_num = agent_num
        given: dict[str, Any] = locals()
        style = HAVACOptions.model_construct(
            **{k: v for k, v in given.items() if k in HAVACOptions.model_fields}
        )
        self.inputs = [_input(shape) for shape in _per_agent(agent_obs_shape, agent_num, "agent_obs_shape")]
        self.critic_inputs = [
            _input(shape) for shape in _per_agent(global_obs_shape, agent_num, "global_obs_shape")
        ]
        kinds = _per_agent(
            action_space if isinstance(action_space, str) else list(action_space), agent_num, "action_space"
        )
        self.outputs = list(map(_output, _per_agent(action_shape, agent_num, "action_shape"), kinds))
        actors = _shared(style.actors, list(zip(self.inputs, self.outputs)), shared_actors)
        critics = _shared(lambda shapes: list(map(style.critic, shapes)), self.critic_inputs, shared_critics)
        self.agent_models = nn.ModuleList(map(HAVACAgent, actors, critics, self.outputs))

    @classmethod
    def of(cls, actor: AgentNetworks, critic: AgentNetworks, roles: tuple[Role, Role]) -> Self:
        """The networks that a policy trains, agent by agent."""
        model = cls.__new__(cls)
        nn.Module.__init__(model)
        model.agent_num, model.outputs = roles[0].spec.agent_num, roles[0].outputs
        actors, model.inputs = _by_agent(actor, roles[0])
        critics, model.critic_inputs = _by_agent(critic, roles[1])
        model.agent_models = nn.ModuleList(map(HAVACAgent, actors, critics, model.outputs))
        for served in critic.slices if roles[1].for_team else ():
            lacking = served.size * (served.with_id and not roles[0].share_params)  # unless the actor has it
            for agent, own in zip(model.agent_models[served.span], torch.eye(served.size)):
                agent.critic_id = own[:lacking]
        return model

    def forward(
        self, agent_idx: int, inputs: Mapping[str, Any], mode: str, inference: bool = False
    ) -> dict[str, Any]:
        """Run one agent on a sequence [T, B, ...] or, with `inference`, on one step [B, ...].

        `inputs` holds `obs` (`agent_state`, `global_state`, optionally `action_mask`), and optionally
        `actor_prev_state`, `critic_prev_state` and `reset`, which marks the first steps of episodes.
        """
        return self.agent_models[agent_idx](inputs, mode, inference)


def _by_agent(team: AgentNetworks, role: Role) -> tuple[list[nn.Module], list[InputShape]]:
    owners = [k for k, served in enumerate(team.slices) for _ in range(served.size)]
    owners *= role.spec.agent_num // len(owners)  # the team's one critic is every agent's
    return [team.networks[k] for k in owners], [role.shapes(team.slices[k])[0] for k in owners]


def _shared(
    make: Callable[[Any], list[Network]], shapes: list[Any], sharing: Sequence[Sequence[int]]
) -> list[Network]:
    """A network for each agent. Those of a set in `sharing` get that of its first."""
    first = {agent: min(agents) for agents in sharing for agent in agents}
    owners = [agent for agent in range(len(shapes)) if first.get(agent, agent) == agent]
    made = dict(zip(owners, make([shapes[agent] for agent in owners])))
    networks: list[Network] = []
    for agent in range(len(shapes)):
        networks.append(made[agent] if agent in made else networks[first[agent]])
    return networks


def _per_agent(value: Any, agent_num: int, name: str) -> list[Any]:
    if not isinstance(value, list):
        return [value] * agent_num
    if len(value) != agent_num:
        raise ConfigError(
            f"{name} lists {len(value)} entries for {agent_num} agents. Give one for each, or a tuple as "
            "one shape for all."
        )
    return value


def _input(shape: Any) -> InputShape:
    if isinstance(shape, InputShape):
        return shape
    sizes = tuple(shape) if isinstance(shape, Sequence) else (int(shape),)
    if len(sizes) not in (1, 3):
        raise ConfigError(
            f"An observation's shape is a size or (C, H, W), got {shape}. For one shape an agent, use a list."
        )
    return InputShape(sizes[0]) if len(sizes) == 1 else InputShape(0, (sizes,))


def _output(shape: Any, kind: str) -> OutputShape:
    if isinstance(shape, OutputShape):
        return shape
    sizes = tuple(shape) if isinstance(shape, Sequence) else (int(shape),)
    if kind not in ("discrete", "continuous"):
        raise ConfigError(f"Unknown action_space '{kind}'. Choose discrete or continuous.")
    return OutputShape(sizes) if kind == "discrete" else OutputShape((), sum(sizes))
