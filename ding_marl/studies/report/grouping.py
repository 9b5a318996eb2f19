"""Sorting runs into tasks, and each task's runs into groups that differ only in their seed."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ding_marl.errors import ConfigError, suggest
from ding_marl.studies.report.reading import Run
from ding_marl.studies.report.settings import (
    AS_IN_FIRST_RELEASE,
    Settings,
    asked_settings,
    differing,
    env_name,
    learning_settings,
    printable,
    show_settings,
    task_settings,
)


@dataclass
class SeedGroup:
    label: str
    runs: list[Run]

    @property
    def reference(self) -> bool:
        return self.runs[0].reference

    @property
    def settings(self) -> Settings:
        return learning_settings(self.runs[0].config)


@dataclass
class Task:
    name: str
    settings: Settings
    groups: list[SeedGroup]


def group_runs(runs: Sequence[Run], notes: list[str]) -> list[Task]:
    """Adds to `notes` whatever a reader of the result should know."""
    by_task = _partition(sorted(runs, key=lambda run: run.reference), lambda run: task_settings(run.config))
    tasks = [Task("", task_settings(same[0].config), _groups(same)) for same in by_task]
    trained = [task for task in tasks if not task.groups[0].reference]
    if len(trained) == 1:  # a reference can only be meant for this task, even if it names it another way
        for stray in tasks[1:]:
            keys = ", ".join(differing([trained[0].settings, stray.settings]))
            notes += [
                f"'{group.label}' was scored with another {keys} than the trained teams."
                for group in stray.groups
            ]
            trained[0].groups += stray.groups
        tasks = trained
    for task in tasks:
        namesakes = [other.settings for other in tasks if env_name(other.settings) == env_name(task.settings)]
        task.name = f"{env_name(task.settings)} {show_settings(task.settings, differing(namesakes))}".strip()
        _tell_apart(task.groups)
        for group in task.groups:
            if _repeats_a_seed(group.runs):
                notes.append(f"'{group.label}' has runs with the same seed, so its interval is too narrow.")
    return tasks


def relabel(tasks: Sequence[Task], labels: Mapping[str, str]) -> None:
    known = list(dict.fromkeys(group.label for task in tasks for group in task.groups))
    for old in labels:
        if old not in known:
            raise ConfigError(
                f"No curve is labelled '{old}'.{suggest(str(old), known)} The labels are: {'; '.join(known)}."
            )
    for task in tasks:
        for group in task.groups:
            group.label = printable(str(labels.get(group.label, group.label)))
        label, count = Counter(group.label for group in task.groups).most_common(1)[0]
        if count > 1:
            raise ConfigError(
                f"{count} curves of '{task.name}' would be labelled '{label}'. Give each its own."
            )


def _groups(runs: list[Run]) -> list[SeedGroup]:
    groups = []
    for same in _partition(runs, lambda run: (run.reference and run.name, asked_settings(run.config))):
        # Names may differ by seed. Where a seed repeats, they stand for what no config holds: a model, say.
        for members in _partition(same, lambda run: run.name) if _repeats_a_seed(same) else [same]:
            label = members[0].name
            if any(run.name != label for run in members):
                label = str(asked_settings(members[0].config).get("policy.type", label))
            groups.append(SeedGroup(printable(label), members))
    return groups


def _tell_apart(groups: list[SeedGroup]) -> None:
    for namesakes in _partition(groups, lambda group: group.label):
        trained = [group for group in namesakes if not group.reference]
        asked = [asked_settings(group.runs[0].config) for group in trained]
        keys = differing(asked)
        for group, settings in zip(trained, asked):
            settings = dict(AS_IN_FIRST_RELEASE) | group.settings | settings
            shown = ["policy.type"] if "policy.type" in keys else keys[:3]
            group.label = f"{group.label} {show_settings(settings, shown)}".strip()
    for namesakes in _partition(groups, lambda group: group.label):
        for number, group in enumerate(namesakes[1:], 2):
            group.label += f" ({number})"


def _repeats_a_seed(runs: list[Run]) -> bool:
    return len(_partition(runs, lambda run: run.seed)) < len(runs)


def _partition(items: Iterable[Any], key: Callable[[Any], Any]) -> list[list[Any]]:
    """In order of first appearance. Keys need only compare equal: settings cannot be hashed."""
    keys: list[Any] = []
    parts: list[list[Any]] = []
    for item in items:
        if (value := key(item)) not in keys:
            keys.append(value)
            parts.append([])
        parts[keys.index(value)].append(item)
    return parts
