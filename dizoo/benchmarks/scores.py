"""Trains simple_spread configs over seeds, and scores each run's best team in the real mpe2.

python -m dizoo.benchmarks.scores spread_happo spread_mappo spread_qmix --out runs/scores

Runs that are already in the folder are scored, not trained again.
"""

import argparse
import json
from pathlib import Path
from statistics import median

from ding_marl import evaluate, load_actor, resume, serial_pipeline

REFERENCE = "mpe2.simple_spread_v4:parallel_env"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+")
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[101, 102, 103], help="the defaults were not used for tuning"
    )
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()

    print(f"random: {evaluate('random', REFERENCE, arguments.episodes).mean_return:.1f}")
    for config in arguments.configs:
        scores = []
        for seed in arguments.seeds:
            run = arguments.out / f"{Path(config).stem}-{seed}"
            resume(run) if run.exists() else serial_pipeline(config, seed, out_dir=run)
            summary = json.loads((run / "summary.json").read_text(encoding="utf-8"))
            scores.append(evaluate(load_actor(run), REFERENCE, arguments.episodes).mean_return)
            print(
                f"{config}, seed {seed}: {scores[-1]:.1f} after {summary['env_step']:,} steps in "
                f"{summary['wall_seconds']:.0f} s",
                flush=True,
            )
        print(f"{config}: median {median(scores):.1f}", flush=True)


if __name__ == "__main__":
    main()
