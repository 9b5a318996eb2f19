"""HAVAC: the heterogeneous-agent value actor-critic model."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import model_validator
from torch import Tensor, nn

from ding_marl.config import option
from ding_marl.errors import ConfigError
from ding_marl.model.layers import MLP, Activation, Encoder, initialize_orthogonally
from ding_marl.model.network import Network, Spread
from ding_marl.model.options import ModelOptions, Sizes
from ding_marl.model.rnn import RNNLayer
from ding_marl.model.shapes import InputShape, OutputShape
from ding_marl.registry import MODEL_REGISTRY
from ding_marl.rl.distributions import mask_scores

_MODES = ("compute_actor", "compute_critic", "compute_actor_critic")


class HAVACOptions(ModelOptions):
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


class HAVACAgent(nn.Module):
    """One agent's actor, which sees its observation, and critic, which sees the global state."""

    def __init__(self, actor: Network, critic: Network, output: OutputShape) -> None:
        super().__init__()
        self.actor, self.critic, self.output = actor, critic, output

    def forward(self, inputs: Mapping[str, Any], mode: str, inference: bool = False) -> dict[str, Any]:
        if mode not in _MODES:
            raise ConfigError(f"Unknown mode '{mode}'. Choose from: {', '.join(_MODES)}.")
        result: dict[str, Any] = {}
        if mode != "compute_critic":
            output, choices = (
                self._run("actor", "agent_state", inputs, inference, result),
                sum(self.output.branches),
            )
            if self.output.continuous:
                mu, log_sigma = output[..., choices:].chunk(2, -1)
                result["logit"] = {"mu": mu, "sigma": log_sigma.exp()}  # as DI-engine nests them
                result |= result["logit"]
            if choices:
                mask = inputs["obs"].get("action_mask")
                result["logit"] = mask_scores(output[..., :choices], None if mask is None else mask.bool())
        if mode != "compute_actor":
            result["value"] = self._run("critic", "global_state", inputs, inference, result).squeeze(-1)
        return result

    def _run(
        self, role: str, key: str, inputs: Mapping[str, Any], inference: bool, result: dict[str, Any]
    ) -> Tensor:
        network: Network = getattr(self, role)
        parts = inputs["obs"][key]
        if isinstance(parts, Tensor):
            is_image = any(isinstance(module, nn.Conv2d) for module in network.modules())
            parts = [parts.new_empty(*parts.shape[:-3], 0), parts] if is_image else [parts]
        parts = [(part[None] if inference else part).float() for part in parts]
        reset = inputs.get("reset")
        output, states = network(
            parts, inputs.get(f"{role}_prev_state"), reset[None] if inference and reset is not None else reset
        )
        result[f"{role}_next_state"] = states[-1] if network.hidden_size else None
        if not inference:
            result[f"{role}_hidden_state"] = states if network.hidden_size else None
        return output[0] if inference else output


@MODEL_REGISTRY.register("havac")
class HAVAC(nn.Module):
    """An actor and a critic for each agent.

    A shape is a size, or a tuple: (C, H, W) for an image, the branches for a multi-discrete action.
    Give one for all agents, or a list with one for each. `shared_actors` and `shared_critics` list
    sets of agents that use one network.
    """

    Options = HAVACOptions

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
        width = encoder_hidden_size_list[-1]

        def network(
            shape: InputShape, head_sizes: list[int], size: int, gain: float, *after: nn.Module
        ) -> Network:
            head = MLP([width, *head_sizes], size, activation, norm_type)
            built = Network(
                Encoder(shape, encoder_hidden_size_list, activation, norm_type),
                RNNLayer(lstm_type, width, width, res_link) if use_lstm else None,
                nn.Sequential(head, *after) if after else head,
            )
            initialize_orthogonally(built, list(head)[-1], gain)
            return built

        first_actors: dict[tuple[InputShape, OutputShape], Network] = {}

        def actor(agent: int) -> Network:
            shape, output = key = self.inputs[agent], self.outputs[agent]
            if equal_init and key in first_actors:
                return copy.deepcopy(first_actors[key])
            spread = Spread(output, sigma_type, bound_type)
            head, size = (
                [actor_head_hidden_size] * actor_head_layer_num,
                sum(output.branches) + output.continuous,
            )
            first_actors[key] = network(shape, head, size, 0.01, *([spread] if output.continuous else []))
            return first_actors[key]

        def critic(agent: int) -> Network:
            return network(
                self.critic_inputs[agent], [critic_head_hidden_size] * critic_head_layer_num, 1, 0.1
            )

        self.inputs = [_input(shape) for shape in _per_agent(agent_obs_shape, agent_num, "agent_obs_shape")]
        self.critic_inputs = [
            _input(shape) for shape in _per_agent(global_obs_shape, agent_num, "global_obs_shape")
        ]
        kinds = _per_agent(
            action_space if isinstance(action_space, str) else list(action_space), agent_num, "action_space"
        )
        self.outputs = list(map(_output, _per_agent(action_shape, agent_num, "action_shape"), kinds))
        actors, critics = _build(actor, agent_num, shared_actors), _build(critic, agent_num, shared_critics)
        self.agent_models = nn.ModuleList(map(HAVACAgent, actors, critics, self.outputs))

    def forward(
        self, agent_idx: int, inputs: Mapping[str, Any], mode: str, inference: bool = False
    ) -> dict[str, Any]:
        """Run one agent on a sequence [T, B, ...] or, with `inference`, on one step [B, ...].

        `inputs` holds `obs` (`agent_state`, `global_state`, optionally `action_mask`), and optionally
        `actor_prev_state`, `critic_prev_state` and `reset`, which marks the first steps of episodes.
        """
        return self.agent_models[agent_idx](inputs, mode, inference)


def _build(make: Callable[[int], Network], agent_num: int, sharing: Sequence[Sequence[int]]) -> list[Network]:
    owner = {agent: min(agents) for agents in sharing for agent in agents}
    networks: list[Network] = []
    for agent in range(agent_num):
        networks.append(networks[owner[agent]] if owner.get(agent, agent) < agent else make(agent))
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
