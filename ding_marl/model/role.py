"""What a policy asks of a model."""

from dataclasses import dataclass
from typing import Literal, get_args

from ding_marl.envs import EnvSpec, Group
from ding_marl.errors import ConfigError
from ding_marl.model.sets import Pointer
from ding_marl.model.shapes import InputShape, OutputShape
from ding_marl.model.team import AgentSlice, joint_action_size

ActorKind = Literal[
    "q",  # a Q value for each choice
    "policy",  # a logit for each choice, and a Gaussian for each continuous dimension
    "categorical",  # logits alone
    "squashed",  # as "policy", with the Gaussian before tanh
    "in_order",  # as "policy", given the actions of the agents before it
]
CriticKind = Literal[
    "team",  # one value of the global state
    "per_agent",  # one for each agent
    "local",  # each agent's value of its own observation
    "joint_action",  # the team's value of the state and the joint action
    "counterfactual",  # the same, for each choice that one agent could have made
]


@dataclass(frozen=True)
class Role:
    """One job for a network. A model's function that has an argument called `role` is given this."""

    kind: ActorKind | CriticKind
    spec: EnvSpec
    state: InputShape  # the global state
    share_params: bool
    last_action: bool = False  # an actor's vector ends with its last action
    clock_size: int = 0  # a local critic's vector ends with the episode's clock
    memory_size: int = 0  # of the actors, for a critic that reads it
    count: int = 1  # critics of the joint action
    value_norm: bool = True
    own_action: bool = False  # a local critic's vector ends, after any clock, with the agent's action
    for_team: bool = False  # a local critic values the team's reward, so agents with equal spaces share one

    @property
    def is_critic(self) -> bool:
        return self.kind in get_args(CriticKind)

    @property
    def action_size(self) -> int:
        """Of the joint action, if this role values one."""
        return joint_action_size(self.spec.groups) * (self.kind in ("joint_action", "counterfactual"))

    @property
    def inputs(self) -> list[InputShape]:
        """For each agent, what a plain module is given."""
        if self.is_critic and self.kind != "local":
            return [self.state.widened(self.action_size)] * self.spec.agent_num
        return [
            self._seen_by(group).widened(
                self.clock_size + self.own_action * group.action.continuous
                if self.is_critic
                else self.last_action * group.action.choices
            )
            for group in self.spec.groups
            for _ in group.agents
        ]

    @property
    def outputs(self) -> list[OutputShape]:
        """Each agent's actions."""
        return [
            OutputShape(g.action.branches, g.action.continuous) for g in self.spec.groups for _ in g.agents
        ]

    @property
    def input_size(self) -> int:
        """Of a plain module's vector."""
        return _common([shape.vector for shape in self.inputs], "inputs")

    @property
    def output_size(self) -> int:
        """Of a plain module."""
        return (
            1
            if self.is_critic
            else _common([sum(o.branches) + o.continuous for o in self.outputs], "outputs")
        )

    def slices(self, agent_id: bool = False) -> list[AgentSlice]:
        """The agents that each network serves. A central critic sees the state as a group of one."""
        if self.kind in ("team", "per_agent"):
            return central_slices(1 if self.kind == "team" else self.spec.agent_num)
        groups = list(enumerate(self.spec.groups))
        if self.share_params or self.for_team:
            return [AgentSlice(n, slice(0, g.size), g.span, agent_id and g.size > 1) for n, g in groups]
        return [AgentSlice(n, slice(m, m + 1), slice(p, p + 1)) for n, m, p in self.spec.places.values()]

    def shapes(self, served: AgentSlice) -> tuple[InputShape, OutputShape]:
        """Of the network for one of `slices`."""
        first = served.span.start
        inputs, outputs = self.inputs[first].widened(served.with_id * served.size), self.outputs[first]
        return inputs, outputs if (pointer := Pointer.of(inputs)) is None else pointer.head_shape(outputs)

    def _seen_by(self, group: Group) -> InputShape:
        shape = InputShape.of(group.observation.parts, group.entities).read_like(self.state)
        return shape.without_actions() if self.is_critic or self.kind == "in_order" else shape


def central_slices(count: int) -> list[AgentSlice]:
    return [AgentSlice(0, slice(0, 1), slice(k, k + 1)) for k in range(count)]


def _common(sizes: list[int], what: str) -> int:
    if len(set(sizes)) > 1:
        raise ConfigError(
            f"The agents' {what} differ in size: {sizes}. Return a ModuleList, from role.{what}."
        )
    return sizes[0]
