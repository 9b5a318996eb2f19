"""The options of the Q family."""

from typing import Annotated, Literal, Self

from pydantic import SerializeAsAny, model_validator

from ding_marl.config import Component, Options, option
from ding_marl.config.options import chosen_from
from ding_marl.exploration import EpsilonOptions, Exploration
from ding_marl.policy.options import CollectOptions, PolicyOptions
from ding_marl.policy.replay_options import ReplayLearnOptions, ReplayOtherOptions
from ding_marl.registry import EXPLORATION_REGISTRY, MIXER_REGISTRY, MODEL_REGISTRY

QModel = Annotated[SerializeAsAny[Component], chosen_from(MODEL_REGISTRY, "q_agent")]


class QLearnOptions(ReplayLearnOptions):
    learning_rate: float = option(1e-3, "Of the agent networks and the mixer.", gt=0)
    optimizer: Literal["adam", "rmsprop"] = option("adam", "RMSprop has alpha 0.99; both have epsilon 1e-5.")
    td_lambda: float = option(0.3, "0 gives one-step targets, and 1 whole returns.", ge=0, le=1)
    grad_clip_value: float | None = option(10.0, "The largest gradient norm.", gt=0)
    reward_norm: bool = option(False, "Standardise rewards. This changes the task if episodes can end early.")
    double_q: bool = option(
        True, "The online network picks the next action, and the target network values it."
    )


class QCollectOptions(CollectOptions):
    unroll_len: int = option(
        50, "Episodes up to this long are replayed whole, and longer ones in chunks of it.", ge=1
    )


class QExplorationOptions(Options):
    exploration: Annotated[SerializeAsAny[Component], chosen_from(EXPLORATION_REGISTRY, "eps_greedy")] = (
        option({}, "")
    )
    eps: EpsilonOptions = option({}, "")

    @model_validator(mode="after")
    def _no_unused(self) -> Self:
        if not self._uses_epsilon() and self.eps != EpsilonOptions():
            raise ValueError(
                f"'eps' is set but unused, because the exploration is {self.exploration.type}. Remove it"
            )
        return self

    def make_exploration(self) -> Exploration:
        schedule = [self.eps] if self._uses_epsilon() else []
        return EXPLORATION_REGISTRY.get(self.exploration.type)(*schedule, **self.exploration.arguments())

    def _uses_epsilon(self) -> bool:
        return getattr(EXPLORATION_REGISTRY.get(self.exploration.type), "uses_epsilon", False)


class QOtherOptions(ReplayOtherOptions, QExplorationOptions):
    pass


class QOptions(PolicyOptions):
    last_action: bool = option(False, "Give each agent its own last action as an input.")
    model: QModel = option({}, "")
    learn: QLearnOptions = option({}, "")
    collect: QCollectOptions = option({}, "")
    other: QOtherOptions = option({}, "")


class QMIXOptions(QOptions):
    mixer: Annotated[SerializeAsAny[Component], chosen_from(MIXER_REGISTRY, "qmix")] = option({}, "")
