"""Runs the sparse tasks with and without curiosity, prints the results, and draws the docs' figure.

python -m dizoo.benchmarks.curiosity --out runs/curiosity [--figure docs/images/curiosity.png]

Runs that are already in the folder are not trained again.
"""

import argparse
import shutil
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from ding_marl import load_metrics, serial_pipeline
from ding_marl.errors import import_extra
from ding_marl.middleware import Context
from ding_marl.training.config import load_config

SEEDS = range(101, 106)  # not used for tuning
_DOOR_SIZE = 9
_DOOR = ("switch_door_qmix_icm", "switch_door_happo_icm")
_CURIOSITY: dict[str, Any] = {
    "icm": {},
    "rnd": {"reward_model": {"type": "rnd"}},
    "none": {"reward_model": None},
}
_COLOURS = {"icm": "#0072b2", "rnd": "#009e73", "none": "#d55e00"}


class Setting(NamedTuple):
    config: str
    curiosity: str
    corner: str | None = None


SETTINGS = [
    *(Setting(config, curiosity) for config in _DOOR for curiosity in _CURIOSITY),
    *(
        Setting("lake_ippo_icm", "icm", corner)
        for corner in ("top_left", "top_right", "bottom_left", "bottom_right")
    ),
    Setting("lake_ippo_icm", "none", "top_left"),
]


def train(setting: Setting, seed: int, out: Path) -> Path:
    run, visits = out / "-".join([*filter(None, setting), str(seed)]), np.zeros((_DOOR_SIZE, _DOOR_SIZE))
    if (run / "visits.npy").exists():
        return run
    shutil.rmtree(run, ignore_errors=True)  # an unfinished run's visits were not kept

    def count_visits(ctx: Context) -> None:
        if setting.config in _DOOR and ctx.rollout is not None:
            own = ctx.rollout.observed.obs[0][0][:-1]  # begins with x and y, each one-hot
            np.add.at(
                visits,
                (own[..., _DOOR_SIZE : 2 * _DOOR_SIZE].argmax(-1), own[..., :_DOOR_SIZE].argmax(-1)),
                1,
            )

    corner = {"env": {"kwargs": {"start": setting.corner}}} if setting.corner else {}
    config = load_config(setting.config, _CURIOSITY[setting.curiosity], corner, {"log": {"quiet": True}})
    serial_pipeline(config.as_dict(), seed, stages=[count_visits], out_dir=run)
    np.save(run / "visits.npy", visits)
    return run


def curve(run: Path, key: str) -> np.ndarray:
    return np.array([(row["env_step"], row[key]) for row in load_metrics(run) if key in row]).T


def describe(runs: list[Path]) -> str:
    curves = [curve(run, "eval/mean_return") for run in runs]
    firsts = sorted(int(steps[returns >= 1][0]) for steps, returns in curves if returns.max() >= 1)
    rate = median(float(np.median(curve(run, "time/steps_per_second")[1])) for run in runs)
    solved = sum(returns[-1] >= 1 for _, returns in curves)
    return f"solved at the end {solved}/{len(runs)}, first at {firsts}, {rate:,.0f} steps/s"


def draw(runs: dict[Setting, list[Path]], file: Path) -> None:
    import_extra("matplotlib", "report")
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 5.6), layout="constrained")
    grid: Any = figure.subplots(2, 3, width_ratios=[2, 1, 1])
    for config, (curves, *maps) in zip(_DOOR, grid):
        name = config.split("_")[2].upper()
        for curiosity, colour in _COLOURS.items():
            for number, run in enumerate(runs[Setting(config, curiosity)]):
                steps, returns = curve(run, "train/mean_return")
                curves.plot(
                    steps / 1000,
                    returns,
                    color=colour,
                    linewidth=1,
                    alpha=0.8,
                    label=None if number else curiosity,
                )
        curves.set(
            title=f"{name}, a line for each seed",
            xlabel="thousands of steps",
            ylabel="success while exploring",
        )
        curves.legend(title="curiosity", loc="upper left", frameon=False)
        for axes, curiosity, words in zip(maps, ("none", "icm"), ("no curiosity", "ICM")):
            visits = sum(np.load(run / "visits.npy") for run in runs[Setting(config, curiosity)])
            image = axes.imshow(visits / len(SEEDS), origin="lower", norm=LogNorm(0.1, 1e5))
            axes.set(title=f"{name}, {words}", xticks=[], yticks=[])
        figure.colorbar(image, ax=maps, label="visits in a run", shrink=0.8)
    figure.savefig(file, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--figure", type=Path)
    arguments = parser.parse_args()
    runs = {}
    for setting in SETTINGS:
        runs[setting] = [train(setting, seed, arguments.out) for seed in SEEDS]
        print(f"{', '.join(filter(None, setting))}: {describe(runs[setting])}", flush=True)
    if arguments.figure:
        draw(runs, arguments.figure)


if __name__ == "__main__":
    main()
