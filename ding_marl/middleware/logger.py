"""The stage that writes metrics."""

import contextlib
import math
from collections.abc import Callable
from statistics import fmean
from typing import TYPE_CHECKING, Any

from pydantic import field_validator

from ding_marl.config import Component, Options, option
from ding_marl.config.options import validate_choice
from ding_marl.errors import notice
from ding_marl.middleware.context import Context
from ding_marl.middleware.progress import ProgressDisplay
from ding_marl.registry import SINK_REGISTRY
from ding_marl.runs.diagnosis import find_symptoms
from ding_marl.runs.folder import RunFolder
from ding_marl.runs.gains import standard_error
from ding_marl.runs.metrics import MetricsWriter, episode_metrics, evaluation_metrics

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer


class LogOptions(Options):
    every_steps: int | None = option(
        None, "Steps between rows of metrics. Default: a hundredth of the budget.", ge=1
    )
    quiet: bool = option(False, "Print notices and errors only.")
    to: list[Component] = option(
        [],
        "Trackers that get the rows, the config and the summary: `wandb`, `mlflow` or a registered sink. "
        "Give a name, a section with a `type`, or a list of those.",
    )

    @field_validator("to", mode="before")
    @classmethod
    def _sinks(cls, value: Any) -> Any:
        sections = value if isinstance(value, list | tuple) else [] if value is None else [value]
        return [
            validate_choice(SINK_REGISTRY, {"type": each} if isinstance(each, str) else each)
            for each in sections
        ]


class Logger:
    """Reads `ctx.metrics`, `ctx.episodes` and `ctx.evaluation`, and writes their means as rows. Unless
    `log.quiet` is set, it also shows the run's progress. It names any sign that learning is failing.
    """

    checkpoint_key = "Logger"

    def __init__(self, trainer: "Trainer") -> None:
        config = trainer.config
        self._every_steps = config.log.every_steps or 1
        self._display = None if config.log.quiet else ProgressDisplay(config.max_env_step)
        self._writer: MetricsWriter | None = None
        self._sums: dict[str, list[float]] = {}  # since the last row: the weighted sum, and the weight
        self._last = {"rows": 0, "env_step": 0, "wall_seconds": 0.0}
        self._unwritten: list[str] = []  # rows that the file could not take, which the checkpoint holds
        self._not_numbers: set[str] = set()
        self._config, self._header = config, trainer.header  # a Trainer that is held is never let go
        self._evaluated = trainer.evaluation_network.spec
        self._told: set[str] = set()  # the symptoms that have been named
        self.rows: list[dict[str, Any]] = []
        trainer.resources.callback(self.close)

    def start(self, ctx: Context) -> None:
        folder, values = RunFolder(ctx.policy.run_dir), self._config.recordable()[0]
        self._writer = MetricsWriter(folder, int(self._last["rows"]), self._unwritten, values)
        self._last["rows"], self.rows = self._writer.rows, self._writer.earlier
        self._show(lambda display: display.start(ctx))

    def __call__(self, ctx: Context) -> None:
        self._add(ctx.metrics | _reward_range(ctx), 1, {})
        if ctx.episodes is not None:
            self._add(
                episode_metrics("train", ctx.episodes, ctx.policy.spec, ctx.policy.own_rewards),
                len(ctx.episodes.returns),
                {f"train/info/{name}": count for name, count in ctx.episodes.info_counts().items()},
            )
        # The last row waits for `finish`, to share its step with the final evaluation.
        if ctx.stop_reason is None and (
            ctx.evaluation is not None or ctx.passed_multiple_of(self._every_steps)
        ):
            self._write_row(ctx)
            if ctx.passed_multiple_of(max(self._config.max_env_step // 20, 1)):
                self._diagnose(ended=False)
        self._show(lambda display: display(ctx))

    def finish(self, ctx: Context) -> None:
        if not ctx.interrupted and (
            ctx.env_step > self._last["env_step"] or (ctx.evaluation and not ctx.env_step)
        ):
            self._write_row(ctx)
        self._show(lambda display: display.finish(ctx))
        if not ctx.interrupted and ctx.env_step:
            earlier, self._told = self._told, set()  # the last word should stand at the end
            self._diagnose(ended=True)
            if passed := sorted(earlier - self._told - {"failure"}):
                notice(f"By the end, this no longer held: {'; '.join(passed)}.")

    def close(self) -> None:
        self._show(lambda display: display.close())
        if self._writer is not None:
            self._writer.close()

    def state_dict(self) -> dict[str, Any]:
        if self._writer is not None:
            # A checkpoint must not count rows that a power cut could lose.
            self._unwritten = self._writer.flush(durably=True)
        return {"sums": self._sums, "last": self._last} | (
            {"unwritten": self._unwritten} if self._unwritten else {}
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sums, self._last, self._unwritten = state["sums"], state["last"], state.get("unwritten", [])

    def _diagnose(self, ended: bool) -> None:
        try:
            symptoms = find_symptoms(self.rows, self._config.as_dict(), self._header["random"], ended)
            messages = {symptom.name: str(symptom) for symptom in symptoms}
        except Exception as error:  # a stage of the user's may log anything under a name that it reads
            messages = {"failure": f"The diagnosis failed ({error!r}). The run goes on without it."}
        for name in [name for name in messages if name not in self._told]:
            self._told.add(name)
            notice(messages[name])

    def _show(self, action: Callable[[ProgressDisplay], None]) -> None:
        if (display := self._display) is None:
            return
        try:
            action(display)
        except (Exception, SystemExit) as error:  # rich exits on a broken pipe
            self._display = None
            with contextlib.suppress(Exception, SystemExit):
                display.close()
            notice(f"The progress display failed ({error!r}). The run goes on without it.")

    def _add(self, metrics: dict[str, float], usual: float, weights: dict[str, int]) -> None:
        for name, value in metrics.items():
            if self._is_finite(name, value):
                weight = weights.get(name, usual)
                total = self._sums.setdefault(name, [0.0, 0.0])
                total[0] += weight * float(value)
                total[1] += weight

    def _is_finite(self, name: str, value: Any) -> bool:
        try:
            return math.isfinite(value)
        except (TypeError, ValueError, RuntimeError):
            if name not in self._not_numbers:
                self._not_numbers.add(name)
                notice(f"The metric '{name}' is a {type(value).__name__}, not one number, and is not logged.")
            return False

    def _write_row(self, ctx: Context) -> None:
        row: dict[str, Any] = {
            name: getattr(ctx, name) for name in ("env_step", "agent_step", "episode", "train_iter")
        }
        row |= {name: total / weight for name, (total, weight) in self._sums.items()}
        counts = {name: weight for name, (_, weight) in self._sums.items()}
        row |= _partial_counts("train", counts, counts.get("train/mean_return", 0))
        if ctx.evaluation is not None:
            counts = {f"eval/info/{name}": count for name, count in ctx.evaluation.info_counts().items()}
            row |= _partial_counts("eval", counts, len(ctx.evaluation.returns))
            row |= evaluation_metrics(
                ctx.evaluation, self._evaluated, ctx.policy.own_rewards, self._config.env
            )
            row["eval/returns"] = ctx.evaluation.returns.tolist()
            if ctx.policy.options.eval.actions != "greedy":
                row["eval/sampled"] = int(ctx.policy.plays_sampled)
        if leads := ctx.fresh_leads:
            row["eval/fresh_lead"], row["eval/fresh_episodes"] = fmean(leads), len(leads)
            row["eval/fresh_error"] = standard_error(leads)
        seconds = max(ctx.wall_seconds - self._last["wall_seconds"], 1e-9)
        row |= {
            "time/wall_seconds": ctx.wall_seconds,
            "time/steps_per_second": (ctx.env_step - self._last["env_step"]) / seconds,
        }
        if self._writer is not None:
            self._writer.write(row)
        self.rows.append(row)
        self._sums = {}
        self._last = {
            "rows": self._last["rows"] + 1,
            "env_step": ctx.env_step,
            "wall_seconds": ctx.wall_seconds,
        }


def _reward_range(ctx: Context) -> dict[str, float]:
    """Of the rewards that the policy learns from."""
    if ctx.rollout is None or not (steps := ctx.rollout.steps).valid.any():
        return {}
    paid = (steps.reward if ctx.policy.own_rewards else steps.team_reward)[steps.valid]
    return {"train/reward_min": float(paid.min()), "train/reward_max": float(paid.max())}


def _partial_counts(prefix: str, counts: dict[str, float], episodes: float) -> dict[str, float]:
    """How many episodes are behind each `info` mean that not all of them reported."""
    return {
        name.replace("/info/", "/info_count/", 1): count
        for name, count in counts.items()
        if name.startswith(f"{prefix}/info/") and 0 < count < episodes
    }
