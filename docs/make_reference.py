"""Writes docs/reference.md from the options' declarations. `make docs` runs it."""

import json
import typing
from collections.abc import Iterator
from pathlib import Path

from pydantic.fields import FieldInfo

from ding_marl import registry
from ding_marl.config import Options
from ding_marl.entry.config import Config

FILE = Path(__file__).with_name("reference.md")
_LIMITS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
# Each table: its title, where its keys go, the registry, and the entries that it covers.
_PARTS = (
    ("Policies of the Q family", "policy", registry.POLICY_REGISTRY, ("qmix", "vdn", "iql")),
    ("Policies of the PPO family", "policy", registry.POLICY_REGISTRY, ("happo", "mappo", "ippo")),
    ("Models", "policy.model", registry.MODEL_REGISTRY, ("q_agent", "havac")),
    ("Mixers", "policy.mixer", registry.MIXER_REGISTRY, ("qmix", "vdn")),
    ("Exploration", "policy.other.exploration", registry.EXPLORATION_REGISTRY, ("eps_greedy", "soft_q")),
    ("Replay", "policy.other.replay_buffer", registry.BUFFER_REGISTRY, ("uniform", "prioritized")),
    ("Curiosity", "reward_model", registry.REWARD_MODEL_REGISTRY, ("icm", "rnd")),
    ("Environment managers", "env_manager", registry.ENV_MANAGER_REGISTRY, ("base", "subprocess")),
)


def rows(section: type[Options], prefix: str) -> Iterator[tuple[str, str, str]]:
    for name, field in section.model_fields.items():
        if field.description and field.description != "Registry name.":
            yield f"`{prefix}{name}`", f"`{json.dumps(field.default)}`", field.description + allowed(field)
        elif (
            isinstance(field.annotation, type)
            and not field.metadata
            and issubclass(field.annotation, Options)
        ):
            yield from rows(field.annotation, f"{prefix}{name}.")


def allowed(field: FieldInfo) -> str:
    kinds = [field.annotation, *typing.get_args(field.annotation)]
    words = [
        f"`{word}`"
        for kind in kinds
        if typing.get_origin(kind) is typing.Literal
        for word in typing.get_args(kind)
    ]
    words += [
        f"{sign} {getattr(limit, name)}"
        for limit in field.metadata
        for name, sign in _LIMITS.items()
        if hasattr(limit, name)
    ]
    return f" ({', '.join(words)})" if words else ""


def table(lines: list[tuple[str, ...]], *titles: str) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [titles, ("---",) * len(titles), *lines])


def reference() -> str:
    pages = [
        "# Config reference",
        "Every key, generated from its declaration by `make docs`. [configs.md](configs.md) explains the "
        "formats.",
        "## The run and its environment",
        table(list(rows(Config, "")), "Key", "Default", "Meaning"),
    ]
    for title, prefix, source, names in _PARTS:
        users: dict[tuple[str, str, str], list[str]] = {}
        for name in names:
            for row in rows(source.get(name).Options, f"{prefix}."):
                users.setdefault(row, []).append(name)
        lines = [(*row, "all" if len(some) == len(names) else ", ".join(some)) for row, some in users.items()]
        choices = ", ".join(f"`{name}`" for name in names)
        pages += [
            f"## {title}",
            f"`{prefix}.type`: {choices}.",
            table(list(lines), "Key", "Default", "Meaning", "For"),
        ]
    return "\n\n".join(pages) + "\n"


if __name__ == "__main__":
    FILE.write_text(reference(), encoding="utf-8")
