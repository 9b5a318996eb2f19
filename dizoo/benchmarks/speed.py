"""Measures speed in interleaved rounds, and prints rates and ratios. docs/speed.md gives the method.

python -m dizoo.benchmarks.speed [--di-engine PYTHON] [--rounds 3] [--seconds 10] [--only NAME ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import psutil

from dizoo.benchmarks.timing import MEASUREMENTS

_RATIOS = (
    ("bare compiled", "bare mpe2"),
    ("qmix", "DI-engine qmix"),
    ("mappo", "DI-engine mappo"),
    ("qmix on mpe2", "DI-engine qmix"),
    ("mappo on mpe2", "DI-engine mappo"),
    ("mappo on mpe2", "bare mpe2"),
    ("2 workers", "1 worker"),
)


def measure(command: list[str], one_core: bool) -> dict[str, float]:
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    with tempfile.TemporaryDirectory() as folder:
        process = psutil.Popen(
            command,
            cwd=folder,
            env=os.environ | one_thread,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        if one_core and hasattr(process, "cpu_affinity"):
            process.cpu_affinity(process.cpu_affinity()[-1:])
        output, errors = process.communicate()
    results = [line for line in output.splitlines() if line.startswith('{"steps_per_second"')]
    if not results:
        sys.exit(f"{errors[-2000:]}\n{' '.join(command)} gave no result.")
    return json.loads(results[-1])


def spread(values: list[float], digits: int) -> str:
    return f"{median(values):>12,.{digits}f}  ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--di-engine", type=Path, metavar="PYTHON", help="a Python that has DI-engine 0.5.3")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10, help="of steady state, for each measurement")
    parser.add_argument(
        "--only", nargs="+", metavar="NAME", choices=list(MEASUREMENTS), default=list(MEASUREMENTS)
    )
    arguments = parser.parse_args()

    commands = {name: [sys.executable, "-m", "dizoo.benchmarks.timing", name] for name in arguments.only}
    if arguments.di_engine:
        peer = [str(arguments.di_engine.absolute()), str(Path(__file__).with_name("di_engine_peer.py"))]
        commands |= {f"DI-engine {workload}": [*peer, workload] for workload in ("qmix", "mappo")}
    results: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
    for _ in range(arguments.rounds):
        for name, command in commands.items():
            results[name].append(measure([*command, str(arguments.seconds)], one_core="worker" not in name))

    rates = {name: [result["steps_per_second"] for result in each] for name, each in results.items()}
    print("Steps a second: median (range)")
    for name, values in rates.items():
        updates = results[name][0].get("updates_per_step")
        print(f"  {name:<34}{spread(values, 0)}" + (f"  {updates:.5f} updates a step" if updates else ""))
    print("Ratios within a round")
    for over, under in _RATIOS:
        if over in rates and under in rates:
            print(
                f"  {f'{over} / {under}':<34}{spread([a / b for a, b in zip(rates[over], rates[under])], 2)}"
            )


if __name__ == "__main__":
    main()
