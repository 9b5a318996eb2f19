"""Trains configs over seeds, and scores each run's best team in the package that its task follows.

python -m dizoo.benchmarks.scores CONFIG... --out runs/scores
python -m dizoo.benchmarks.scores --out runs/scores --publish docs

The same command again does only what is unfinished.
"""

import argparse
import sys
from pathlib import Path
from statistics import median

from ding_marl.errors import ConfigError, Interrupted, RunError
from dizoo.benchmarks.references import reference_of, require_package
from dizoo.benchmarks.results import publish
from dizoo.benchmarks.tasks import SEEDS
from dizoo.benchmarks.trials import prepare_folder, run_trial, trial_config


def parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("configs", nargs="*", metavar="CONFIG", help="zoo names or files")
    add("--out", type=Path, required=True, metavar="DIR", help="holds a run for each config and seed")
    add("--seeds", type=int, nargs="+", default=SEEDS, help="default: 101 102 103, never used for tuning")
    add("--cpu-minutes", type=float, metavar="N", help="stop each run's training after this much CPU time")
    add("--jax-python", metavar="PYTHON", help="a Python with jaxmarl and ding-marl, to score SMAX")
    add("--redo", action="store_true", help="delete and repeat the runs whose config has changed")
    add(
        "--publish",
        type=Path,
        metavar="DOCS",
        help="merge the scores in DIR into DOCS/results.jsonl, and rewrite DOCS/results.md and its figures",
    )
    arguments = parser.parse_args(words)
    if not arguments.configs and arguments.publish is None:
        parser.error("give a config, or --publish")
    if arguments.cpu_minutes is not None and not arguments.cpu_minutes > 0:
        parser.error("--cpu-minutes must be more than 0")
    return arguments


def benchmark(arguments: argparse.Namespace) -> None:
    plan = [
        {
            arguments.out / Path(source).stem / f"seed_{seed}": trial_config(source, seed)
            for seed in arguments.seeds
        }
        for source in arguments.configs
    ]
    if len({run for trials in plan for run in trials}) < sum(map(len, plan)):
        raise ConfigError("Two of the configs have the same name, and would share a folder. Rename one.")
    for trials in plan:
        for run, config in trials.items():
            require_package(reference_of(config.env), arguments.jax_python)
            prepare_folder(run, config, arguments.redo)
    for source, trials in zip(arguments.configs, plan):
        scores = []
        for run, config in trials.items():
            record = run_trial(run, config, arguments.cpu_minutes, arguments.jax_python)
            scores.append(record["score"])
            print(
                f"{source}, seed {config.seed}: {record['score']:.4g} over {record['episodes']} episodes, "
                f"after {record['steps']:,} steps in {record['cpu_minutes']:.1f} CPU minutes",
                flush=True,
            )
        print(f"{source}: median {median(scores):.4g}", flush=True)


def main(words: list[str] | None = None) -> int:
    arguments = parse(words)
    try:
        benchmark(arguments)
        if arguments.publish is not None:
            publish(arguments.out, arguments.publish)
    except Interrupted as error:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        return 128 + error.signal_number
    except (ConfigError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
