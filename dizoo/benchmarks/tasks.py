"""The benchmark's seeds and tasks, with each task's baselines and the figures that others published."""

from collections.abc import Mapping
from typing import Any, NamedTuple

SEEDS = [101, 102, 103]


class Task(NamedTuple):
    title: str
    env_id: str
    kwargs: Mapping[str, Any] = {}
    published: Mapping[str, str] = {}  # by policy
    source: str = ""
    baselines: tuple[float, float] | None = None  # a random team's score, and the scripted team's


_HARL_MPE = "Published figures are HARL's, on an older version of the task."
_EPYMARL = "Published figures are the EPyMARL paper's, on an older version of the task."
_MAVA = "The published figure is from Mava's rerun of EPyMARL."
_SMAX = "The published figure spans JaxMARL's and Mava's recurrent MAPPO, on an older version of SMAX."

TASKS = [
    Task(
        "Spread",
        "mpe/simple_spread",
        published={"mappo": "-22 at 10M (plot)", "happo": "-27 at 10M (plot)", "qmix": "-20 at best (plot)"},
        source="Published figures are converted from an older, slightly easier version of the task. MAPPO's "
        "and HAPPO's are HARL's. QMIX's is DI-engine's, whose curve then falls to -58.",
        baselines=(-79.4, -26.2),
    ),
    Task("Continuous spread", "mpe/simple_spread", {"continuous_actions": True}, baselines=(-75.6, -26.2)),
    Task(
        "Speaker-listener",
        "mpe/simple_speaker_listener",
        published={"happo": "-12 at 10M (plot)", "mappo": "-14 at 10M (plot)"},
        source=_HARL_MPE,
    ),
    Task(
        "Reference",
        "mpe/simple_reference",
        published={"happo": "-13 at 10M (plot)", "mappo": "-13 at 10M (plot)"},
        source=_HARL_MPE,
    ),
    Task(
        "Foraging 8x8, cooperative",
        "lbf/Foraging-8x8-2p-2f-coop-v3",
        published={"qmix": "0.96 at 2M (quoted)", "mappo": "1.00 at 20M (quoted)"},
        source=_EPYMARL,
    ),
    Task(
        "Foraging 8x8, cooperative, sight 2",
        "lbf/Foraging-2s-8x8-2p-2f-coop-v3",
        published={"qmix": "1.00 at 2M (quoted)", "mappo": "0.85 at 20M (quoted)"},
        source=_EPYMARL,
    ),
    Task("Tiny warehouse, 2 robots", "rware/rware-tiny-2ag-v2", {}, {"mappo": "17 at 20M (plot)"}, _MAVA),
    Task("Tiny warehouse, 4 robots", "rware/rware-tiny-4ag-v2", {}, {"mappo": "42 at 20M (plot)"}, _MAVA),
    Task("SMAX 2s3z", "smax/2s3z", {}, {"mappo": "95% to 100% at 10M (plot)"}, _SMAX),
    Task("SMAX 3s5z", "smax/3s5z", {}, {"mappo": "70% to 98% at 10M (plot)"}, _SMAX),
    Task("SMAX 3s_vs_5z", "smax/3s_vs_5z", {}, {"mappo": "0% to 93% at 10M (plot)"}, _SMAX),
    Task(
        "HalfCheetah 2x3",
        "dizoo.mamujoco.envs.robots:make",
        {"scenario": "HalfCheetah", "agent_conf": "2x3"},
        {"happo": "2,700 at 1M, 7,000 at 10M (plot)", "maddpg": "3,900 at 1M (plot)"},
        "Every agent sees the full state, and the robot's reward is counted once. Published figures are "
        "HARL's, on HalfCheetah-v2; this is v5.",
    ),
]


def task_of(env_id: str, kwargs: Mapping[str, Any]) -> Task:
    """A task that is not listed has no published figures."""
    for task in TASKS:
        if (task.env_id, task.kwargs) == (env_id, kwargs):
            return task
    return Task(", ".join([env_id, *(f"{key}={value}" for key, value in kwargs.items())]), env_id, kwargs)
