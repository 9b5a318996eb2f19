"""The runs of a sweep: configs, times a grid, times seeds. Nothing is started or written here."""

import copy
import hashlib
import itertools
import numbers
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ding_marl.config.files import nest
from ding_marl.config.options import flatten
from ding_marl.envs.source import EnvSource
from ding_marl.errors import ConfigError
from ding_marl.model.build import UserModel
from ding_marl.runs.folder import RunFolder
from ding_marl.studies.report.settings import defines_task, short_key, show_value
from ding_marl.training.building import check_setup
from ding_marl.training.config import build_config, read_config
from ding_marl.training.opening import EnvFn
from ding_marl.training.schema import Config

_MOST_ERRORS = 5
_LONGEST_FOLDER_NAME = 80  # Windows allows a whole path only 260 characters


@dataclass(frozen=True, eq=False)
class PlannedRun:
    name: str  # the config and its point of the grid, the same for all seeds
    config: Config
    path: Path


class Base(NamedTuple):
    """One of the sweep's configs, read once for all the points of the grid."""

    values: dict[str, Any]
    named: bool  # by the user; if not, its runs take the policy's name

    @classmethod
    def read(cls, source: Any) -> Self:
        values = read_config(source)
        return cls(values, _is_path(source) or values.get("exp_name") is not None)


def plan_runs(
    configs: Any, grid: Mapping[str, Any] | None, seeds: Iterable[int] | None, out_dir: Path
) -> list[PlannedRun]:
    """Seed by seed, so that a sweep that is stopped early has tried every config."""
    sources, axes, seed_list = list_sources(configs), list_axes(grid), _seeds(seeds)
    varied = [key for key, values in axes.items() if len(values) > 1]
    variants: list[PlannedRun] = []
    errors: dict[str, str] = {}
    for number, source in enumerate(sources, 1):
        where = [str(source) if _is_path(source) else f"config {number}"] * (len(sources) > 1)
        try:
            base = Base.read(source)
        except ConfigError as error:
            errors.setdefault(str(error), " ".join(where))
            continue
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values))
            try:
                name, config = _variant(base, point, varied)
            except ConfigError as error:
                errors.setdefault(str(error), " ".join(where + _words(point, varied)))
                continue
            variants.append(_placed(name, config, variants, out_dir))
    pair = len(sources) == 2 and all(isinstance(source, Mapping) for source in sources)
    if pair and (errors or _are_halves(*sources)):
        errors["A list holds separate configs. Write (main_config, create_config) as a tuple."] = ""
    _refuse(errors)
    return [
        _seeded(variant, variant.config.seed if seed is None else seed)
        for seed in seed_list
        for variant in variants
    ]


def plan_point(
    base: Base, point: dict[str, Any], varied: list[str], seeds: Iterable[int] | None, folder: Path
) -> list[PlannedRun]:
    """The runs of one point of a search, whose `varied` keys name it."""
    variant = PlannedRun(*_variant(base, point, varied), folder)
    return [_seeded(variant, variant.config.seed if seed is None else seed) for seed in _seeds(seeds)]


def check_runs(runs: Sequence[PlannedRun], env_fn: EnvFn | None, model: UserModel | None) -> None:
    """Build each config's environment and policy once, so that a misfit is found before any training."""
    errors: dict[str, str] = {}
    for run in {run.path.parent: run for run in runs}.values():
        try:
            check_setup(run.config, env_fn, copy.deepcopy(model))  # a copy, since building may change it
            if run.config.env.eval_kwargs:
                EnvSource(run.config.env, env_fn, evaluation=True).close()
            if run.config.init_from is not None:
                RunFolder.existing(run.config.init_from)
        except ConfigError as error:
            errors.setdefault(str(error), run.name)
    _refuse(errors)


def list_sources(configs: Any) -> list[Any]:
    pair = isinstance(configs, tuple) and len(configs) == 2 and all(isinstance(c, Mapping) for c in configs)
    if pair or isinstance(configs, str | Mapping) or not isinstance(configs, Iterable):
        return [configs]
    if sources := list(configs):
        return sources
    raise ConfigError("`configs` is empty. Give a config, or a list of them.")


def list_axes(grid: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    if grid is not None and not isinstance(grid, Mapping):
        raise ConfigError("`grid` maps keys to their values, such as {'policy.type': ['qmix', 'mappo']}.")
    axes = {}
    for key, values in (grid or {}).items():
        if not isinstance(key, str) or not all(key.split(".")):
            raise ConfigError(f"{key!r} is not a config key. Write one such as policy.learn.learning_rate.")
        if key == "seed":
            raise ConfigError("Seeds are not part of the grid. Give them as --seeds, or `seeds` from Python.")
        if isinstance(values, set | frozenset):
            raise ConfigError(f"The values of '{key}' are a set, which has no order. Give a list.")
        if isinstance(values, np.ndarray):
            values = values.tolist()
        several = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        axes[key] = [v.item() if isinstance(v, np.generic) else v for v in (values if several else [values])]
        if not axes[key]:
            raise ConfigError(f"The grid has no values for '{key}'. Give at least one.")
    return axes


def _seeds(seeds: Iterable[int] | None) -> Sequence[int | None]:
    if seeds is None:
        return [None]
    listed = list(seeds) if isinstance(seeds, Iterable) else []
    if not listed or not all(isinstance(s, numbers.Integral) and not isinstance(s, bool) for s in listed):
        raise ConfigError(
            f"`seeds` is a list of whole numbers, such as [0, 1, 2] or range(5); got {seeds!r}."
        )
    seed, count = Counter(listed).most_common(1)[0]
    if count > 1:
        raise ConfigError(f"The seed {seed} is given {count} times. Give each once.")
    return [int(seed) for seed in listed]


def _variant(base: Base, point: dict[str, Any], varied: list[str]) -> tuple[str, Config]:
    overrides = [nest(key, value) for key, value in point.items()]
    config = build_config(base.values, *overrides)
    if config.lacks_step_budget():
        raise ConfigError(
            "A sweep compares its runs at equal steps. Give max_env_step as well as max_minutes."
        )
    if left_out := config.recordable()[1]:
        raise ConfigError(
            f"config.yaml cannot hold the objects in {', '.join(left_out)}, so the sweep could neither "
            "resume its runs nor tell them apart. Give numbers or names, and build the objects in `env_fn` "
            "or `model`."
        )
    named = base.named or "exp_name" in point
    stem = str(config.exp_name) if named else "auto" if config.is_auto else config.policy.type
    shown = [key for key in varied if key != "exp_name" and (named or key != "policy.type")]
    # A report shows the task apart, and compares equal names across tasks.
    exp_name = " ".join([stem, *_words(point, [key for key in shown if not defines_task(key)])])
    return " ".join([stem, *_words(point, shown)]), config.changed({"exp_name": exp_name})


def _are_halves(main: Mapping[str, Any], create: Mapping[str, Any]) -> bool:
    """Whether only the second names a policy, and it names nothing but types."""
    first, second = dict(flatten(main)), dict(flatten(create))
    return "policy.type" in second.keys() - first.keys() and all(key.endswith(".type") for key in second)


def _is_path(source: Any) -> bool:
    return not isinstance(source, Mapping | tuple | list)


def _words(point: dict[str, Any], keys: list[str]) -> list[str]:
    return [
        ("" if key == "policy.type" else f"{short_key(key, keys)}=") + show_value(point[key]) for key in keys
    ]


def _placed(name: str, config: Config, earlier: list[PlannedRun], out_dir: Path) -> PlannedRun:
    """With a folder of its own, also where the file system ignores case."""
    stem = _folder_name(name)
    taken = {other.path.name.lower() for other in earlier}
    for other in earlier:
        if other.name == name and other.config.recordable() == config.recordable():
            raise ConfigError(f"The sweep has '{name}' twice. Remove the repeated config or value.")
    choices = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return PlannedRun(name, config, out_dir / next(each for each in choices if each.lower() not in taken))


def _folder_name(name: str) -> str:
    plain = name.replace(" ", "_")
    safe = re.sub(r"[^\w.=+-]+", "_", plain)[:_LONGEST_FOLDER_NAME].strip("._-")
    # The digest keeps names apart that differed only in what was dropped.
    return (
        plain
        if safe and safe == plain
        else f"{safe or 'run'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
    )


def _seeded(variant: PlannedRun, seed: int) -> PlannedRun:
    return PlannedRun(variant.name, variant.config.changed({"seed": seed}), variant.path / f"seed-{seed}")


def _refuse(errors: dict[str, str]) -> None:
    """`errors` maps each message to the first config that gave it."""
    lines = [f"{where}: {message}" if where else message for message, where in errors.items()]
    if len(lines) > _MOST_ERRORS:
        lines[_MOST_ERRORS:] = [f"There are {len(lines) - _MOST_ERRORS} more mistakes."]
    if lines:
        raise ConfigError("\n".join(lines))
