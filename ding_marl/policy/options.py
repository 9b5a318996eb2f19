"""The options that every policy has."""

from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from ding_marl.config import Component, Options, choice, option
from ding_marl.config.options import editable, incidental
from ding_marl.model.shapes import Attention
from ding_marl.registry import MODEL_REGISTRY


class CollectOptions(Options):
    n_sample: int | None = option(
        None,
        "Steps in an iteration, over all copies. Default: 128 with a replay, 512 for `pqn`, else 1,024.",
        ge=1,
    )
    n_episode: int | None = option(None, "Whole episodes in an iteration, in place of `n_sample`.", ge=1)
    unroll_len: int = option(16, "Steps in a recurrent chunk, which is how far back gradients reach.", ge=1)
    early_time_limit: int | None = option(
        None,
        "Until `early_steps`, training episodes are truncated at this length, and are then not logged. "
        "A team that gets stuck in a long episode starts afresh more often.",
        ge=1,
    )
    early_steps: int | None = option(None, "The step at which `early_time_limit` is lifted.", ge=1)

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if self.n_sample is not None and self.n_episode is not None:
            raise ValueError(
                "n_sample and n_episode are both set, and only one can be used. Set the other to null"
            )
        if self.early_time_limit is not None and self.early_steps is None:
            raise ValueError(
                "early_time_limit needs early_steps, the step at which it is lifted. Set that too"
            )
        return self


class BestBy(Options):
    metric: str = option(..., "A key of metrics.jsonl, or the name of a number in `info`.")
    lower_is_better: bool = option(False, "The lowest is best.")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"metric": value.removeprefix("-"), "lower_is_better": value.startswith("-")}
        return value


class EvalOptions(Options):
    every_steps: int | None = incidental(
        None, "Steps between evaluations; 0 for none but the last. Default: a twentieth of the budget.", ge=0
    )
    share: float | None = incidental(
        None,
        "Evaluation adds about this share of the training steps at most. Default: 0.2, or no limit if "
        "`every_steps` or `env.n_evaluator_episode` is set.",
        gt=0,
    )
    actions: Literal["greedy", "sampled", "better"] = option(
        "greedy",
        "How the team plays when it is scored and deployed: its best actions, draws as in training, or "
        "draws only if evaluation finds those clearly better.",
    )
    best_by: BestBy | None = option(
        None,
        'The metric that chooses "best" and that `env.stop_value` bounds: its name, with `-` before it if '
        "lower is better; or a section with `metric` and `lower_is_better`. Default: the mean return.",
    )


class LearnOptions(Options):
    discount_factor: float = option(
        0.99, "What a reward one decision later is worth, as a share of one now.", ge=0, le=1
    )
    value_norm: bool = option(True, "Predict values in units of their running mean and deviation.")
    anneal: bool = option(
        False, "Lower learning rates, and any entropy weight, along a line to 2% of their values."
    )
    anneal_steps: int | None = option(
        None, "The step at which annealing ends. Default: the budget when the run first starts.", ge=1
    )

    @model_validator(mode="after")
    def _no_unused(self) -> Self:
        if not self.anneal:
            self.refuse_unused("anneal is false", "anneal_steps")
        return self

    def annealing(self, env_step: int) -> float:
        return max(1 - env_step / self.anneal_steps, 0.02) if self.anneal_steps else 1.0

    def standardizes_rewards(self) -> bool:
        return False


class EntityOptions(Options):
    use: bool | None = option(
        None,
        "Read sets of entities by attention, and let critics and mixers read the team as a set. Default: for "
        "Sequence and Graph spaces, and with `env.entities`.",
    )
    width: int = option(32, "Of each entity's token.", ge=2)
    blocks: int = option(1, "Rounds in which entities attend to each other.", ge=0)
    heads: int = option(1, "Of each attention.", ge=1)
    hops: int = option(2, "Rounds of messages along a graph's edges.", ge=1)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.use is False:
            self.refuse_unused("use is false", "width", "blocks", "heads", "hops")
        if self.width % self.heads:
            raise ValueError(f"heads is {self.heads}, which does not divide width, {self.width}. Change one")
        return self

    def attention(self) -> Attention:
        return Attention(self.width, self.blocks, self.heads, self.hops)


class PolicyOptions(Component):
    cuda: bool = editable(False, "Use a GPU if there is one.")
    device: str | None = editable(
        None, "In place of `cuda`: the device that must be used, which is `cpu`, `cuda` or such as `cuda:1`."
    )
    fused: bool = editable(True, "On a CPU, use the compiled kernels where they cover the networks.")
    obs_norm: bool | Literal["pooled"] = option(
        True,
        "Standardise observations and the state by running statistics of each feature, or `pooled` over all.",
    )
    robust_norm: bool = option(
        True, "Limit the pull of an outlying observation or reward, and follow a change of their scale."
    )
    share_params: bool = option(True, "Agents with equal spaces use one network.")
    critic_clock: bool = option(
        False, "Show critics and mixers the episode's step, for a task that terminates at a fixed one."
    )
    convolutions: bool = option(
        True, "If false, the built-in networks flatten each image, which suits small grids and costs less."
    )
    entities: EntityOptions = option({}, "")
    model: Component = choice(MODEL_REGISTRY, "havac")
    critic_model: Component | None = choice(
        MODEL_REGISTRY,
        None,
        "A section like `policy.model` that builds the critic, if there is one. Default: "
        "`policy.model` does.",
        optional=True,
    )
    learn: LearnOptions = option({}, "")
    collect: CollectOptions = option({}, "")
    eval: EvalOptions = option({}, "")


class SequentialOptions(Component):
    """Of an algorithm that updates its agents one by one. List it before the other base."""

    simultaneous: ClassVar[str]  # the nearest algorithm that can share parameters

    share_params: bool = option(False, "Must be false: one agent's step may not move another.")

    @model_validator(mode="after")
    def _own_parameters(self) -> Self:
        if self.share_params:
            raise ValueError(
                f"{self.type.upper()} updates agents one by one, so they cannot share parameters. Remove "
                f"share_params, or use {self.simultaneous}"
            )
        return self
