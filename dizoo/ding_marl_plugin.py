"""Registers the zoo's configs and task families. Loaded through the `ding_marl.plugins` entry point."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from ding_marl.envs import BatchedEnv
from ding_marl.errors import ConfigError, suggest
from ding_marl.registry import CONFIG_REGISTRY, ENV_REGISTRY

# Named, not searched for: DI-engine installs its own folders into the same `dizoo` package.
# A family lists its tasks, or names a function that reads the task's name.
FAMILIES: dict[str, dict[str, str] | str] = {
    "games": {
        "two_step": "two_step:TwoStepGame",
        "climbing": "matrix:climbing",
        "penalty": "matrix:penalty",
        "non_monotonic": "matrix:non_monotonic",
        "matrix": "matrix:MatrixGame",
        "commons": "commons:Commons",
        "corridors": "corridors:Corridors",
    },
    "lbf": "foraging:make",
    "rware": "warehouse:make",
    "smax": "battle:make",
    "mpe": {
        "simple_spread": "spread:SimpleSpread",
        "simple_speaker_listener": "talking:SpeakerListener",
        "simple_reference": "talking:SimpleReference",
        "simple_tag": "tag:SimpleTag",
    },
    "sparse": {"switch_door": "switch_door:SwitchDoor"},
}


class Family:
    """Makes a task by name. Its module is imported only then, since compiling takes time."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, task: str = "", *, num_envs: int, **kwargs: Any) -> BatchedEnv:
        tasks = FAMILIES[self.name]
        if isinstance(tasks, str):
            return self._load(tasks)(task, num_envs, **kwargs)
        if task not in tasks:
            raise ConfigError(
                f"Unknown {self.name} task '{task}'.{suggest(task, tasks)} Choose from: {', '.join(tasks)}."
            )
        return self._load(tasks[task])(num_envs, **kwargs)

    def _load(self, address: str) -> Any:
        module, _, name = address.partition(":")
        return getattr(import_module(f"dizoo.{self.name}.envs.{module}"), name)


def traffic(task: str = "", **kwargs: Any) -> Any:
    return import_module("dizoo.traffic.envs.signals").make(task, **kwargs)


def wireless(task: str = "", render_mode: str | None = None, **kwargs: Any) -> Any:
    return import_module("dizoo.wireless.envs.cells").make(task, render_mode, **kwargs)


def vmas(task: str = "", *, num_envs: int, **kwargs: Any) -> Any:
    return import_module("dizoo.vmas.envs.scenarios").make(task, num_envs, **kwargs)


class PathFinding:
    """pogema's pins conflict with ours, so it runs only in an interpreter of its own."""

    portable = f"{Path(__file__).parent / 'pathfinding' / 'envs' / 'mazes.py'}:make"

    def __call__(self, task: str = "", **kwargs: Any) -> Any:
        raise ConfigError(
            "Path finding needs the package 'pogema', whose pins conflict with ding-marl's. Install it "
            "apart, with `python -m venv pogema-env && pogema-env/bin/pip install pogema==1.4.0`, and set "
            "env_manager.python=pogema-env/bin/python."
        )


# Other people's simulators. Each is imported only when one of its tasks is made.
SIMULATORS = {"traffic": traffic, "wireless": wireless, "vmas": vmas, "pathfinding": PathFinding()}

for _family in FAMILIES:
    ENV_REGISTRY.register(_family)(Family(_family))
for _family, _make in SIMULATORS.items():
    with suppress(ConfigError):  # a user's own family may have such an ordinary name, and then keeps it
        ENV_REGISTRY.register(_family)(_make)
for _folder in (*FAMILIES, *SIMULATORS, "mamujoco"):  # MaMuJoCo's configs name a factory
    for _file in (Path(__file__).parent / _folder / "config").glob("*.py"):
        CONFIG_REGISTRY.register(_file.stem)(_file)
