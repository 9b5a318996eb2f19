"""A sweep as it is typed on the command line."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ding_marl.config.files import parse_value
from ding_marl.errors import ConfigError

_MOST_SEEDS = 10_000


def parse_sweep(
    words: Sequence[str], env: str | None, policies: str | None
) -> tuple[list[Any], dict[str, list[Any]]]:
    """The configs, and the grid."""
    configs: list[Any] = [word for word in words if "=" not in word or Path(word[:255]).exists()]
    grid: dict[str, list[Any]] = {} if env is None else {"env.env_id": [env]}
    typed = [word for word in words if word not in configs]
    if not configs and not typed and (env is None or policies is None):
        raise ConfigError(
            "Give configs, or both --env and --policy. `ding-marl list` shows the zoo and the policies."
        )
    for word in ([] if policies is None else [f"policy.type={policies}"]) + typed:
        key, _, text = (part.strip() for part in word.partition("="))
        if key in grid:
            raise ConfigError(f"'{key}' is given twice. Give all its values at once: {key}=V1,V2.")
        values = _split(text)
        if len(values) > 1 and "" in values:
            raise ConfigError(f"'{word}' has an empty value. Remove the spare comma, or the space after one.")
        grid[key] = [parse_value(value) for value in values]
    if env is not None:
        grid.setdefault("env.type", [None])  # a config's own type was for its own environment
    return configs or [{}], grid


def parse_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"(\d{1,20})(?:-(\d{1,20}))?", part.strip())
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, -1)
        if not 0 <= last - first < _MOST_SEEDS:
            raise ConfigError(f"Could not read --seeds {text}. Write them as 0,1,2 or as a range, 0-4.")
        seeds += range(first, last + 1)
    return seeds


def _split(text: str) -> list[str]:
    """At the commas that are outside brackets and quotes."""
    values, depth = [""], 0
    for token in re.findall(r"""(?<!\w)"[^"]*"|(?<!\w)'[^']*'|.""", text, re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]
