"""sumo-rl's traffic signals: each junction is an agent, which chooses its next green phase."""

import os
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from pettingzoo.utils import AgentSelector

from ding_marl.errors import ConfigError, import_extra, suggest


class Network(NamedTuple):
    files: str  # among sumo-rl's own, without .net.xml or .rou.xml
    begin_time: int  # the second of the day at which its traffic starts
    num_seconds: int


NETWORKS = {
    "grid2x2": Network("2x2grid/2x2", 0, 500),
    **{f"cologne{n}": Network(f"RESCO/cologne{n}/cologne{n}", 25_200, 3600) for n in (1, 3, 8)},
    **{f"ingolstadt{n}": Network(f"RESCO/ingolstadt{n}/ingolstadt{n}", 57_600, 3600) for n in (1, 7, 21)},
}
_FILES = {"net_file": ".net.xml", "route_file": ".rou.xml"}


def make(task: str, **kwargs: Any) -> Any:
    """The task `custom` needs `net_file` and `route_file`. All arguments are sumo-rl's."""
    if task not in (tasks := [*NETWORKS, "custom"]):
        raise ConfigError(
            f"Unknown traffic task '{task}'.{suggest(task, tasks)} Choose from: {', '.join(tasks)}."
        )
    sumo_rl = _import_sumo_rl()
    # sumo-rl's own reward is a difference, whose sum tells only how the episode's last moment looked.
    settings: dict[str, Any] = dict(reward_fn="queue", num_seconds=3600, sumo_warnings=False)
    if network := NETWORKS.get(task):
        stem = Path(sumo_rl.__file__).parent / "nets" / network.files
        settings |= {key: f"{stem}{ending}" for key, ending in _FILES.items()}
        settings |= dict(begin_time=network.begin_time, num_seconds=network.num_seconds)
    settings |= kwargs
    for key, ending in _FILES.items():
        if key not in settings:
            raise ConfigError(f"traffic/custom needs env.kwargs.{key}, the path of a {ending} file.")
        for file in str(settings[key]).split(","):  # SUMO takes a list
            if not Path(file).is_file():
                raise ConfigError(f"env.kwargs.{key} names '{file}', which is not a file. Check the path.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*does not have a `render_mode`")  # nothing that a user can mend
        return sumo_rl.parallel_env(**settings)


def _import_sumo_rl() -> Any:
    # Both are read when sumo-rl is first imported. libsumo runs SUMO in this process, without a socket.
    os.environ.setdefault("LIBSUMO_AS_TRACI", "quiet")
    os.environ.setdefault("SUMO_HOME", import_extra("sumo_data", "traffic").__path__[0])
    sumo_rl = import_extra("sumo_rl", "traffic")
    import_extra("libsumo", "traffic")  # not sooner: it and traci import each other, and traci must begin
    # sumo-rl 1.4.5 calls this class by a name that means its module since PettingZoo 1.25.
    vars(import_module("sumo_rl.environment.env"))["agent_selector"] = AgentSelector
    return sumo_rl
