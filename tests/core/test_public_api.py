"""What programs may rely on. Running this file adds what is new to the list; nothing ever leaves it."""

import dataclasses
import importlib
import inspect
import runpy
from pathlib import Path

import typer

from ding_marl import registry
from ding_marl.cli import app
from tests.helpers import ROOT

PINNED = Path(__file__).with_name("public_api.txt")
PACKAGES = (
    "",
    ".config",
    ".data",
    ".envs",
    ".exploration",
    ".middleware",
    ".model",
    ".policy",
    ".reward_model",
    ".rl",
)
METHODS = {
    "ding_marl.policy.Policy": (
        "actor",
        "build",
        "update",
        "add_module",
        "add_optimizer",
        "add_target",
        "add_state",
        "descend",
    ),
    "ding_marl.Trainer": ("__init__", "resume", "step", "run", "close", "seed_for"),
    "ding_marl.middleware.Stages": ("names", "insert_before", "insert_after", "replace", "remove"),
    "ding_marl.data.Batch": ("with_bonus", "next_observed"),
    "ding_marl.policy.MAPPO": ("add_critic", "advantages", "actor_loss"),
    "ding_marl.model.HAVACAgent": ("compute_actor", "compute_critic", "compute_actor_critic"),
    **{
        f"ding_marl.middleware.{name}": ("__init__",)
        for name in ("Collector", "Learner", "Curiosity", "Evaluator", "Logger", "Checkpointer")
    },
    "ding_marl.policy.Actor": ("act", "reset", "forget"),
    "ding_marl.middleware.Context": ("stop",),
    "ding_marl.envs.EnvSpec": ("from_spaces",),
    "ding_marl.envs.BatchedEnv": ("__init__", "reset", "step", "render", "state_dict", "load_state_dict"),
    "ding_marl.model.HAVAC": ("__init__", "forward"),
    "ding_marl.model.RNNLayer": ("__init__", "forward"),
    "ding_marl.model.QMixer": ("__init__", "forward"),
    "ding_marl.model.ActorCritic": ("__init__",),
    "ding_marl.model.TeamNetwork": ("forward",),
    "ding_marl.policy.QMIX": ("loss",),
}


def arguments(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = "by name" if each.kind is each.KEYWORD_ONLY else f"at {place}"
        yield f"{name}({each.name} {where}{'' if each.default is each.empty else ', optional'})"


def python_names():
    for package in (f"ding_marl{suffix}" for suffix in PACKAGES):
        module = importlib.import_module(package)
        for short in module.__all__:
            name, member = f"{package}.{short}", getattr(module, short)
            yield name
            if inspect.isfunction(member):
                yield from arguments(name, member)
            elif dataclasses.is_dataclass(member):
                yield from (
                    f"{name}.{field.name}" for field in dataclasses.fields(member) if field.name[0] != "_"
                )
            yield from (f"{name}.{field}" for field in getattr(member, "_fields", ()))
            for method in METHODS.get(name, ()):
                yield from arguments(f"{name}.{method}", getattr(member, method))
    yield from (f"ding_marl.registry.{name}" for name in vars(registry) if name.endswith("_REGISTRY"))


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"ding-marl {name} {flag}" for parameter in command.params for flag in parameter.opts)


def config_keys():
    reference = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    yield from (f"key {row[0].strip('`')}" for row in reference["rows"](reference["Config"], ""))
    for _, prefix, source, names in reference["PARTS"]:
        for name in names:
            keys = sorted(row[0].strip("`") for row in reference["rows"](source.get(name).Options, ""))
            yield from (f"key {prefix}[{name}].{key}" for key in ("type", *keys))
    yield from (f"zoo {name}" for name in registry.CONFIG_REGISTRY.names())


def public():
    return {*python_names(), *flags(), *config_keys()}


def pinned():
    return set(PINNED.read_text(encoding="utf-8").splitlines())


def test_nothing_public_has_gone():
    assert sorted(pinned() - public()) == []


def test_nothing_becomes_public_unnoticed():
    assert sorted(public() - pinned()) == [], "if that is meant, run `python -m tests.core.test_public_api`"


if __name__ == "__main__":
    PINNED.write_text("\n".join(sorted(pinned() | public())) + "\n", encoding="utf-8")
