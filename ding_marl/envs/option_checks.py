"""Refusing keys of `env` that the factory does not take, or that its spaces give no use."""

from collections.abc import Callable
from typing import Any

from ding_marl.envs.adapters.base import accepts
from ding_marl.envs.codec import leaves
from ding_marl.envs.notes import Notes
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.spaces import is_doubtful, layout_in_words
from ding_marl.envs.spec import EnvSpec
from ding_marl.errors import ConfigError


def check_arguments(options: EnvOptions, factory: Callable[..., Any], takes_copies: bool) -> None:
    if takes_copies:
        options.refuse_unused("the environment is already batched", "copy_arg")
    if (name := options.copy_arg) is not None and not accepts(factory, name):
        raise ConfigError(
            f"env.copy_arg is '{name}', but the factory takes no such argument. Add it to the factory, "
            "or name the one that sets a copy's port or id."
        )
    for name in options.schedule:
        if not accepts(factory, name):
            raise ConfigError(
                f"env.schedule names '{name}', but the factory takes no such argument. Add it to the "
                "factory, or remove its schedule."
            )


def check_reading(options: EnvOptions, spec: EnvSpec, notes: Notes, evaluation: bool) -> None:
    kinds = {leaf["kind"] for group in spec.groups for _, leaf in leaves(group.action.description)}
    if "bins" not in kinds:
        options.refuse_unused("no agent has continuous actions", "action_bins")
    if not evaluation and {leaf["kind"] for leaf in spec.observed_leaves()}.isdisjoint(("sequence", "graph")):
        options.refuse_unused("nothing that is observed is a Sequence or a Graph", "max_entities")
    axes = {len(leaf["shape"]) for leaf in spec.observed_leaves() if leaf["kind"] in ("box", "image")}
    if not evaluation and axes.isdisjoint((2, 3) if options.image_layout == "flat" else (3,)):
        options.refuse_unused("nothing that is observed has three axes", "image_layout")
    for leaf in spec.observed_leaves():
        if leaf["kind"] == "image" and options.image_layout == "auto" and is_doubtful(leaf):
            notes.say(
                f"layout {leaf['shape']}",
                f"Reading {layout_in_words(leaf)}, which is a guess. Set env.image_layout to first, "
                "last or flat.",
            )
