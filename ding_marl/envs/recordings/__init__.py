"""Recorded episodes: a folder with a manifest, and a file of JSON lines for each episode.

docs/teacher.md describes the format, which users also write themselves.
"""

import json
from pathlib import Path
from typing import Any

from ding_marl.envs.spaces import summarize
from ding_marl.envs.spec import EnvSpec
from ding_marl.errors import ConfigError

FORMAT, MANIFEST = 1, "recording.json"


def manifest_for(spec: EnvSpec) -> dict[str, Any]:
    spaces = {
        str(agent): summarize(group.action.description) for group in spec.groups for agent in group.agents
    }
    return {"format": FORMAT, "action_spaces": spaces}


def episode_files(folder: Path, spec: EnvSpec, binned: bool) -> list[Path]:
    """With `binned`, the run has discretised the actions, so their spaces differ by design."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version, spaces = manifest["format"], dict(manifest.get("action_spaces", {}))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(
            f"'{folder}' is not a recording: its {MANIFEST} cannot be read ({error}). Make one with "
            f'`ding-marl record`; or, beside your own logs, save that file holding {{"format": {FORMAT}}}.'
        ) from None
    if version != FORMAT:
        raise ConfigError(
            f"'{folder}' has format {version!r}, and this release reads {FORMAT}. Upgrade ding-marl."
        )
    for agent, space in manifest_for(spec)["action_spaces"].items():
        if not binned and spaces.get(agent, space) != space:
            raise ConfigError(
                f"In '{folder}', from step 0 of the first episode, agent '{agent}' has the actions "
                f"{spaces[agent]}, but here it has {space}. Record in this environment."
            )
    # macOS leaves hidden companions beside files on other disks.
    if not (files := sorted(path for path in folder.glob("*.jsonl") if not path.name.startswith("."))):
        raise ConfigError(f"'{folder}' holds no episode. Each is a file whose name ends with .jsonl.")
    return files
