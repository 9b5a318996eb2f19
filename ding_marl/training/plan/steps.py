"""The order of a plan: what is decided before the environment is played, and what afterwards."""

import operator
from typing import Any

from ding_marl.config.files import parse_yaml
from ding_marl.config.planned import planned_settings
from ding_marl.envs import EnvSpec
from ding_marl.envs.controllers import names_a_controller
from ding_marl.envs.source import EnvSource
from ding_marl.envs.traits import Traits
from ding_marl.registry import MODEL_REGISTRY, POLICY_REGISTRY
from ding_marl.runs.folder import RunFolder
from ding_marl.training.config import load_config
from ding_marl.training.loading import read_team
from ding_marl.training.plan import rules
from ding_marl.training.plan.choice import choose_algorithm, choose_world_model
from ding_marl.training.plan.planner import NETWORK_KEYS, Planner
from ding_marl.training.plan.rules.on_policy import has_faint_signal
from ding_marl.training.schema import Config

_SMALL_IMAGE = 1500, 11  # the most numbers, and the longest side


def is_planned(config: Config) -> bool:
    """An algorithm of the user's own keeps the defaults that its author declared."""
    return config.plan and _is_ours(POLICY_REGISTRY.get(config.policy.type))


def before_playing(config: Config, source: EnvSource, has_own_model: bool) -> Planner:
    """Decide how the environment is read, and its copies."""
    policy = config.policy
    own_networks = has_own_model or policy.critic_model is not None
    own_networks |= not _is_ours(MODEL_REGISTRY.get(policy.model.type))
    planner = Planner(config, own_networks or config.init_from is not None)
    if config.init_from is not None:
        _follow(planner, config.init_from, NETWORK_KEYS, config.is_auto)
    players: Any = (config.env.others, config.teacher and config.teacher.actor)
    if runs := [
        each for each in players if each not in ("random", "pool", None) and not names_a_controller(each)
    ]:
        _follow(planner, runs[0], ("env.image_layout",), False)
    elif config.is_auto and source.title != "batched" and _has_only_small_images(source.spec):
        planner.decide("small grids are learned sooner as flat vectors", {"env.image_layout": "flat"})
    rules.copies(planner, source.batched)
    return planner


def after_playing(planner: Planner, spec: EnvSpec, traits: Traits, batched: bool) -> Config:
    """Decide the algorithm and its settings, for the team of `spec`."""
    if planner.config.is_auto:
        choose_algorithm(planner, spec, traits)
        if not batched:
            choose_world_model(planner, spec, traits)
    if _is_ours(POLICY_REGISTRY.get(planner.config.policy.type)):
        # Where the environment still gives them as images, for the user's own stages and for the export.
        if _has_only_small_images(spec) and not has_faint_signal(planner, spec, traits):
            planner.decide("small grids cost less without convolutions", {"policy.convolutions": False})
        rules.learning(planner, spec, traits)
    return planner.config


def preview(values: dict[str, Any], source: EnvSource, traits: Traits) -> list[tuple[str, str]]:
    """The plan of a run from the config `values`, in words."""
    planner = before_playing(load_config(values), source, False)
    return in_words(after_playing(planner, source.spec, traits, source.batched))


def in_words(config: Config) -> list[tuple[str, str]]:
    """A labelled line for each decision."""
    lines = []
    for decision in config.planned:
        settings = (f"{key}={_shown(operator.attrgetter(key)(config))}" for key in decision.keys)
        lines += [
            ("plan", f"{decision.reason[0].upper()}{decision.reason[1:]}:"),
            ("", f"  {' '.join(settings)}"),
        ]
    return lines


def _shown(value: Any) -> str:
    """As it would be typed."""
    return str(value).replace(" ", "") if not isinstance(value, bool) else str(value).lower()


def _follow(planner: Planner, run: str, keys: tuple[str, ...], its_algorithm: bool) -> None:
    """Take over those of `keys` that another run's plan chose."""
    values = parse_yaml(read_team(RunFolder.existing(run), "best")[0]["config"])
    if its_algorithm:
        planner.choose_policy(values["policy"]["type"], "the earlier run used it")
    chosen = {key: value for key, value in planned_settings(values).items() if key.startswith(keys)}
    planner.impose("the earlier run's weights need the same", chosen)


def _has_only_small_images(spec: EnvSpec) -> bool:
    shapes = [part.shape for group in spec.groups for part in group.observation.parts[1:]]
    shapes += [part.shape for part in spec.state.parts[1:]] if spec.state else []
    most, side = _SMALL_IMAGE
    return bool(shapes) and all(c * h * w <= most and max(h, w) <= side for c, h, w in shapes)


def _is_ours(part: Any) -> bool:
    return str(getattr(part, "__module__", "")).startswith("ding_marl.")
