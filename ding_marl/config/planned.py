"""Which of a recorded config's settings its plan chose."""

from collections.abc import Mapping
from typing import Any

from ding_marl.config.options import flatten


def planned_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """By dotted key. A world model that the plan added brings its whole section."""
    keys = {key for decision in config.get("planned") or () for key in decision["keys"]}
    sections = ("world_model.",) if "world_model.type" in keys else ()
    return {key: value for key, value in flatten(config) if key in keys or key.startswith(sections)}
