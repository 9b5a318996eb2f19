"""The `env` section of a config."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ding_marl.config import Options, option
from ding_marl.config.options import editable, incidental
from ding_marl.envs.entities import EntitySet
from ding_marl.envs.spaces import MAX_ENTITIES
from ding_marl.envs.spec import IMAGE_SIZE

EVALUATION_EPISODES = 32
ARGUMENTS = ("kwargs", "eval_kwargs", "scenarios", "eval_scenarios")  # the keys that hold a factory's
ARGUMENT_KEYS = tuple(f"env.{key}." for key in ARGUMENTS)


class Interpreter(Options):
    """The one key of `env_manager` that whoever makes an environment needs."""

    python: str | None = incidental(
        None, "Another interpreter, in which the environment runs. It needs only NumPy and the simulator."
    )

    @field_validator("python", mode="before")
    @classmethod
    def _anchored(cls, value: Any) -> Any:
        """Links are not followed, since that would lead out of a virtual environment."""
        is_path = isinstance(value, os.PathLike) or (isinstance(value, str) and Path(value).name != value)
        return str(Path(value).expanduser().absolute()) if is_path else value


class PoolOptions(Options):
    size: int = option(10, "Earlier copies that are kept. The easiest makes way for a new one.", ge=1)
    every_steps: int | None = option(
        None, "Steps between new copies. Default: a hundredth of the budget.", ge=1
    )
    rival: bool | None = option(
        None,
        "Train the other side in turn, with networks of its own. Default: only if its spaces or its number "
        "of agents differ. Otherwise one team learns to play both sides.",
    )


class EnvOptions(Options):
    _python: str | None = None  # `env_manager.python`, which the config that holds both sections hands down

    type: str | None = option(None, "A registered task family or kind of API. Default: detect.")
    env_id: str | None = editable(
        None, "`package.module:factory`, `path/file.py:factory`, a Gymnasium id, or a task of the family."
    )
    kwargs: dict[str, Any] = option({}, "Arguments for the factory.")
    eval_kwargs: dict[str, Any] = option(
        {}, "Laid over `kwargs`, and over any scenario, for evaluation on a held-out task."
    )
    schedule: dict[str, list[list[Any]]] = option(
        {},
        "For an argument of the factory, `[step, value]` points, joined by straight lines. Evaluation uses "
        "the last value.",
    )
    scenarios: dict[str, dict[str, Any]] = option(
        {}, "Named sets of arguments, laid over `kwargs`. Each training episode draws one."
    )
    scenario_weights: dict[str, Annotated[float, Field(gt=0)]] = option(
        {}, "How often each of `scenarios` is drawn, against the others. Default for each: 1."
    )
    eval_scenarios: dict[str, dict[str, Any]] = option(
        {}, "Named sets of arguments that evaluation plays in equal shares. Default: `scenarios`."
    )
    copy_arg: str | None = incidental(
        None,
        "The factory's argument that gets each copy's number, unique among all open copies. The numbers "
        "start at that argument's value in `kwargs`, or at 0.",
    )
    collector_env_num: int = option(16, "Copies that collect experience.", ge=1)
    evaluator_env_num: int = option(
        8,
        "Copies that play evaluation episodes. 0: borrow the collecting ones, whose episodes restart.",
        ge=0,
    )
    n_evaluator_episode: int | None = option(
        None, "Episodes in each evaluation. Default: 32, or fewer to keep to `policy.eval.share`.", ge=1
    )
    stop_value: float | None = editable(
        None, "Stop once an evaluation's mean return, or `policy.eval.best_by`, reaches this."
    )
    team_reward: Literal["sum", "mean"] = option(
        "sum", "How the agents' rewards combine. Use `mean` where each gets a copy of the team's reward."
    )
    time_limit: int | None = option(None, "Truncate episodes after this many steps.", ge=1)
    time_limit_is_terminal: bool = option(
        False, "Treat truncation as the task's real end, and give the critic and mixer the clock."
    )
    global_state: Literal["env", "observations"] = option(
        "env", "`env`: the environment's own state if it has one. `observations`: always concatenate those."
    )
    action_bins: int | None = option(None, "Divide each continuous action into this many even levels.", ge=2)
    image_size: int = option(
        IMAGE_SIZE, "Shrink larger images by a whole factor, to at most this side.", ge=5
    )
    image_layout: Literal["auto", "first", "last", "flat"] = option(
        "auto", "Where an array of three axes has its channels. `flat`: no array is an image."
    )
    entities: dict[str, EntitySet] = option(
        {},
        "Which parts of a fixed-size observation are sets, by name. Default: the environment's own.",
    )
    max_entities: int = option(
        MAX_ENTITIES,
        "Room for each Sequence, and for a Graph's nodes. A Graph has four times this for edges.",
        ge=1,
        le=100_000,
    )
    respawn: bool | None = option(
        None, "Whether an agent that is flagged as done, but stays listed, plays on. Default: find out."
    )
    seed_globals: bool | None = editable(
        None,
        "Seed NumPy's, Python's and PyTorch's global generators before each call of the environment, from "
        "the episode's seed and step. Default: only with `env_manager.type=auto`.",
    )
    info_metrics: dict[str, Literal["last", "sum", "mean", "max"]] = option(
        {}, "How a number in `info` becomes an episode's metric, by name. Default for each: `last`."
    )
    info_keys: list[str] = option(
        [], "Numbers from each step's `info` that reach the batch, as `steps.info[NAME]`."
    )
    team: list[str | int] | None = option(
        None, "Train only these agents, by name or by a pattern such as `red_*`. Default: all.", min_length=1
    )
    others: str = editable(
        "random",
        "Who plays the agents outside `team`: `random`, a run folder, a controller as `FILE.py:CLASS`, or "
        "`pool` for earlier copies of the learners.",
    )
    pool: PoolOptions = option({}, "")

    @field_validator("schedule")
    @classmethod
    def _in_order(cls, schedule: dict[str, list[list[Any]]]) -> Any:
        for name, points in schedule.items():
            steps = [each[0] for each in points if len(each) == 2 and type(each[0]) in (int, float)]
            if not steps or len(steps) < len(points) or steps[0] < 0 or steps != sorted(set(steps)):
                raise ValueError(
                    f"Give {name} [step, value] points in order of step, such as [[0, 2], [50000, 8]]"
                )
        return schedule

    @model_validator(mode="before")
    @classmethod
    def _with_final_task(cls, values: Any) -> Any:
        """`kwargs` gets each schedule's last value, so that all that is not training plays the final task."""
        try:
            final = {name: points[-1][1] for name, points in values["schedule"].items()}
            return {**values, "kwargs": final | dict(values.get("kwargs") or {})}
        except (LookupError, TypeError, AttributeError, ValueError):  # the fields' own checks will speak
            return values

    @field_validator("team", mode="before")
    @classmethod
    def _one_name(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @property
    def python(self) -> str | None:
        return self._python

    def run_in(self, manager: Options) -> None:
        self._python = manager.python if isinstance(manager, Interpreter) else None

    def reading_of_spaces(self) -> dict[str, Any]:
        """The arguments that these options give `EnvSpec.from_spaces`."""
        return {
            key: getattr(self, key) for key in ("action_bins", "image_size", "image_layout", "max_entities")
        }

    def evaluated_section(self) -> str:
        """The key whose scenarios evaluation plays."""
        return "eval_scenarios" if self.eval_scenarios else "scenarios"

    def evaluated_scenarios(self) -> dict[str, dict[str, Any]]:
        return getattr(self, self.evaluated_section())

    def evaluation_copies(self) -> int:
        return min(self.evaluator_env_num, self.n_evaluator_episode or EVALUATION_EPISODES)

    @model_validator(mode="after")
    def _no_unused(self) -> Self:
        if self.team is None:
            self.refuse_unused("env.team is not set", "others")
        if self.others != "pool":
            self.pool.refuse_unused("env.others is not pool", *PoolOptions.model_fields)
        if not self.evaluator_env_num:
            self.refuse_unused("with env.evaluator_env_num=0 the training copies evaluate", "eval_kwargs")
        return self

    @model_validator(mode="after")
    def _each_argument_has_one_source(self) -> Self:
        for name, points in self.schedule.items():
            if self.kwargs[name] != points[-1][1]:
                raise ValueError(
                    f"kwargs.{name} is {self.kwargs[name]!r}, but its schedule ends at {points[-1][1]!r}. "
                    f"Remove it; to evaluate at another value, set eval_kwargs.{name}"
                )
            for scenario in (each for each in self.scenarios if name in self.scenarios[each]):
                raise ValueError(
                    f"'{name}' has a schedule, and the scenario '{scenario}' sets it. Remove one"
                )
        for name in self.scenario_weights.keys() - self.scenarios.keys():
            raise ValueError(f"scenario_weights names '{name}', which is none of {list(self.scenarios)}")
        return self

    @model_validator(mode="after")
    def _numbers_have_one_start(self) -> Self:
        if (name := self.copy_arg) is None:
            return self
        if type(first := self.kwargs.get(name, 0)) is not int:
            raise ValueError(
                f"kwargs.{name} is the first number for copy_arg. Give a whole number, not {first!r}"
            )
        if name in self.eval_kwargs:
            raise ValueError(
                f"copy_arg numbers the copies of training and evaluation together. Remove eval_kwargs.{name}"
            )
        return self


class EnvOnly(Options):
    env: EnvOptions = option({}, "")
    env_manager: Interpreter = option({}, "")

    @model_validator(mode="after")
    def _interpreter_reaches_env(self) -> Self:
        self.env.run_in(self.env_manager)
        return self
