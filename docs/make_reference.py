"""Writes the config reference and the table of policies from their declarations. `make docs` runs it."""

import json
import re
import typing
from collections.abc import Iterator
from pathlib import Path

from pydantic.fields import FieldInfo

from ding_marl import registry
from ding_marl.config import Options
from ding_marl.training.schema import Config

DOCS = Path(__file__).parent
_LIMITS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
# For each page of algorithms, when to try each.
_ADVICE = {
    "algorithms_on_policy.md": {
        "mappo": "Rewards are late, or rare on a grid; agents must signal; or steps are cheap",
        "happo": "Agents differ, or need different roles",
        "ippo": "Each agent has a reward of its own, agents compete, or there is only one",
        "hatrpo": "As `happo`, and the learning rate is hard to tune",
        "mat": "One computer controls the whole team, and sees every observation",
        "coma": "You need it as a baseline; it is weaker than `mappo`",
    },
    "algorithms_value.md": {
        "qmix": "Steps are expensive, and like agents share a reward",
        "vdn": "As `qmix`, with a simpler model",
        "iql": "As `ippo`, with expensive steps",
        "wqmix": "As `qmix`, where a good joint action is surrounded by penalties",
        "qplex": "As `wqmix`, and rewards are noisy",
        "qtran": "As `wqmix`, in small games; it learns slowly in larger ones",
        "pqn": "You want Q-learning on many fast copies, in little memory",
    },
    "algorithms_actor_critic.md": {
        "masac": "Steps are expensive, and some actions are continuous",
        "hasac": "As `masac`, and agents differ",
        "isac": "As `ippo`, with expensive steps",
        "matd3": "As `masac`, with deterministic actors",
        "maddpg": "You need it as a baseline for `matd3`",
    },
    "teacher.md": {"bc": "You only want a network that acts as your controller or your logs do"},
}
_ON_POLICY, _VALUE, _ACTOR_CRITIC, _IMITATING = map(tuple, _ADVICE.values())
# Each table: its title, where its keys go, the registry, and the entries that it covers.
PARTS = (
    ("On-policy algorithms", "policy", registry.POLICY_REGISTRY, _ON_POLICY),
    ("Value-based algorithms", "policy", registry.POLICY_REGISTRY, _VALUE),
    ("Off-policy actor-critics", "policy", registry.POLICY_REGISTRY, _ACTOR_CRITIC),
    ("Imitation", "policy", registry.POLICY_REGISTRY, _IMITATING),
    ("World models", "world_model", registry.WORLD_MODEL_REGISTRY, ("ensemble",)),
    ("Models", "policy.model", registry.MODEL_REGISTRY, ("q_agent", "havac", "maqac", "coma", "mat")),
    ("Mixers", "policy.mixer", registry.MIXER_REGISTRY, ("qmix", "vdn", "attention")),
    ("Exploration", "policy.other.exploration", registry.EXPLORATION_REGISTRY, ("eps_greedy", "soft_q")),
    ("Replay", "policy.other.replay_buffer", registry.BUFFER_REGISTRY, ("uniform", "prioritized")),
    ("Curiosity", "reward_model", registry.REWARD_MODEL_REGISTRY, ("icm", "rnd")),
    ("Environment managers", "env_manager", registry.ENV_MANAGER_REGISTRY, ("base", "subprocess")),
    ("Trackers", "log.to", registry.SINK_REGISTRY, ("wandb", "mlflow")),
)


def rows(section: type[Options], prefix: str) -> Iterator[tuple[str, str, str]]:
    for name, field in section.model_fields.items():
        if field.description and field.description != "Registry name.":
            yield (
                f"`{prefix}{name}`",
                "Required" if field.is_required() else f"`{json.dumps(field.default)}`",
                field.description + allowed(field),
            )
            if typing.get_origin(field.annotation) is dict:
                member = typing.get_args(field.annotation)[1]
                if isinstance(member, type) and issubclass(member, Options):
                    yield from rows(member, f"{prefix}{name}.NAME.")
        elif (
            isinstance(field.annotation, type)
            and "choice" not in (field.json_schema_extra or ())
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
    for title, prefix, source, names in PARTS:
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


def policy_table() -> str:
    advice = {name: (page, when) for page, some in _ADVICE.items() for name, when in some.items()}
    policies = {name: registry.POLICY_REGISTRY.get(name) for name in registry.POLICY_REGISTRY.names()}
    built_in = [name for name, policy in policies.items() if policy.__module__.startswith("ding_marl.")]
    lines = []
    for name in sorted(built_in, key=list(advice).index):
        policy, (page, when) = policies[name], advice[name]
        kinds = ", ".join(policy.action_kinds).replace("_", "-").capitalize()
        lines.append(
            (
                f"[`{name}`]({page})",
                "Any" if len(policy.action_kinds) == 3 else kinds,
                "None" if policy.needs_teacher else "Each agent's" if policy.own_rewards else "The team's",
                "Yes" if policy.off_policy else "No",
                "Yes" if policy.Options.model_fields["share_params"].default else "No",
                when,
            )
        )
    return table(lines, "`policy.type`", "Actions", "Reward", "Replay", "Shares a network", "Try it when")


def pages() -> dict[Path, str]:
    """The first table of algorithms.md is replaced, and the rest of that page kept."""
    algorithms = (DOCS / "algorithms.md").read_text(encoding="utf-8")
    return {
        DOCS / "reference.md": reference(),
        DOCS / "algorithms.md": re.sub(
            r"(^\|.*\n)+", lambda _: policy_table() + "\n", algorithms, count=1, flags=re.M
        ),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
