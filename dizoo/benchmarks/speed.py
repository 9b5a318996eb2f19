"""Measures speed in interleaved rounds, and prints rates and ratios. docs/speed.md gives the method.

python -m dizoo.benchmarks.speed [--avx2] [--earlier CHECKOUT] [--jaxmarl PYTHON CHECKOUT] [--only PATTERN]
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

_MFLOP_PER_STEP = {"qmix": 3.3, "mappo": 0.65, "happo": 3.4}
_COMPILED, _MPE2 = "env.env_id=mpe/simple_spread", "env.env_id=mpe2.simple_spread_v4:parallel_env"
# The workloads' state is the observations concatenated; mpe2's `state()` would compute them all again.
_WORKLOAD_ON_MPE2 = f"{_MPE2} env.global_state=observations"
DEFAULTS = "defaults.json"  # a config that sets nothing, which any version can read
_PEAK = "matrix multiply (MFLOP)"
_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    # JAX's usual matrix library has no such limit, so oneDNN stands in for it.
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type=",
}


class Job(NamedTuple):
    command: list[str]  # the seconds to measure for are appended
    one_core: bool = True
    variables: tuple[tuple[str, str], ...] = ()
    against: tuple[str, ...] = ()  # the jobs that its rate is divided by


def ours(words: str, *against: str, one_core: bool = True) -> Job:
    return Job([sys.executable, "-m", "dizoo.benchmarks.timing", *words.split()], one_core, (), against)


def our_jobs() -> dict[str, Job]:
    jobs = {
        _PEAK: ours("multiply"),
        "bare mpe2": ours("mpe2"),
        "bare compiled": ours("compiled", "bare mpe2"),
    }
    for name in _MFLOP_PER_STEP:
        train, plain = f"train speed_{name}", f"{name} plain"
        jobs[name] = ours(f"{train} threads=1", plain)
        jobs[plain] = ours(f"{train} threads=1 policy.fused=false")
        jobs[f"{name} 2 threads"] = ours(f"{train} threads=2", name, one_core=False)
        jobs[f"{name} on mpe2"] = ours(f"{train} threads=1 {_WORKLOAD_ON_MPE2}", "bare mpe2")
        defaults = f"train {DEFAULTS} policy.type={name} plan=false threads=1"
        jobs[f"{name} defaults"] = ours(f"{defaults} {_COMPILED}")
        jobs[f"{name} defaults on mpe2"] = ours(f"{defaults} {_MPE2}")
    collect = f"collect speed_mappo threads=1 {_WORKLOAD_ON_MPE2}"
    workers = f"{collect} env_manager.type=subprocess env_manager.worker_num="
    foraging = "env.env_id=lbforaging:Foraging-8x8-2p-2f-v3"
    return jobs | {
        "mappo with ICM": ours("train speed_mappo threads=1 reward_model.type=icm"),
        "masac": ours("train halfcheetah_2x3_masac threads=1 policy.learn.learning_starts=1000"),
        "bare lbforaging": ours("lbforaging"),
        "lbforaging": ours(
            f"collect {DEFAULTS} policy.type=mappo plan=false threads=1 {foraging}", "bare lbforaging"
        ),
        "1 worker": ours(f"{workers}1", one_core=False),
        "2 workers": ours(f"{workers}2", "1 worker", one_core=False),
    }


def beside_earlier(jobs: dict[str, Job], checkout: Path) -> dict[str, Job]:
    """With some training jobs run by another checkout too."""
    variables = (("PYTHONPATH", str(checkout.absolute())),)
    for name in (*_MFLOP_PER_STEP, "qmix defaults", "mappo defaults", "mappo with ICM", "masac"):
        job, earlier = jobs[name], f"earlier {name}"
        words = [word for word in job.command if word != "plan=false"]  # 0.1.0 has no plan
        jobs = jobs | {
            name: job._replace(against=(*job.against, earlier)),
            earlier: job._replace(command=words, variables=variables, against=()),
        }
    return jobs


def measure(job: Job, seconds: float) -> dict[str, float]:
    """The last line of JSON that the job prints."""
    variables = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1") | dict(
        job.variables
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, DEFAULTS).write_text('{"seed": 0}', encoding="utf-8")
        process = psutil.Popen(
            [*job.command, str(seconds)],
            cwd=folder,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        if job.one_core and hasattr(process, "cpu_affinity"):
            process.cpu_affinity(process.cpu_affinity()[-1:])
        output, errors = process.communicate()
    results = [line for line in output.splitlines() if line.startswith('{"steps_per_second"')]
    if not results:
        sys.exit(f"{errors[-2000:]}\n{' '.join(job.command)} gave no result.")
    return json.loads(results[-1])


def spread(values: list[float], digits: int) -> str:
    return f"{median(values):>12,.{digits}f}  ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def print_results(jobs: dict[str, Job], peers: list[str], results: dict[str, list[dict[str, float]]]) -> None:
    rates = {name: [result["steps_per_second"] for result in each] for name, each in results.items()}
    print("Steps a second: median (range)")
    for name, each in results.items():
        formats = {
            "updates_per_step": "{:.5f} updates a step",
            "start_seconds": "start {:.1f} s",
            "peak_mib": "{:.0f} MiB",
        }
        facts = [
            form.format(median(result[key] for result in each))
            for key, form in formats.items()
            if key in each[0]
        ]
        if name in _MFLOP_PER_STEP and _PEAK in rates:
            facts.append(f"{median(rates[name]) * _MFLOP_PER_STEP[name] / median(rates[_PEAK]):.0%} of peak")
        print(f"  {name:<36}{spread(rates[name], 0)}  {', '.join(facts)}")
    pairs = [(name, under) for name, job in jobs.items() for under in job.against]
    pairs += [(peer.split()[-1] + variant, peer) for peer in peers for variant in ("", " plain", " on mpe2")]
    print("Ratios within a round")
    for over, under in pairs:
        if over in rates and under in rates:
            print(
                f"  {f'{over} / {under}':<36}{spread([a / b for a, b in zip(rates[over], rates[under])], 2)}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--di-engine", type=Path, metavar="PYTHON", help="a Python that has DI-engine 0.5.3")
    parser.add_argument(
        "--benchmarl", type=Path, metavar="PYTHON", help="a Python that has BenchMARL and VMAS"
    )
    parser.add_argument(
        "--jaxmarl", nargs=2, type=Path, metavar=("PYTHON", "CHECKOUT"), help="JaxMARL, and its repository"
    )
    parser.add_argument("--earlier", type=Path, metavar="CHECKOUT", help="another version of ding-marl")
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        metavar="NAME=COMMAND",
        help="any other; NAME ends with its workload",
    )
    parser.add_argument(
        "--only", default="", metavar="PATTERN", help="a regular expression for the names to measure"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10, help="of steady state, for each measurement")
    arguments, here = parser.parse_args(), Path(__file__).parent

    peers = {
        name: Job(shlex.split(command))
        for name, _, command in (peer.partition("=") for peer in arguments.peer)
    }
    if arguments.di_engine:
        driver = [str(arguments.di_engine.absolute()), str(here / "di_engine_peer.py")]
        peers |= {f"DI-engine {workload}": Job([*driver, workload]) for workload in ("qmix", "mappo")}
    if arguments.benchmarl:
        peers["BenchMARL mappo"] = Job([str(arguments.benchmarl.absolute()), str(here / "benchmarl_peer.py")])
    if arguments.jaxmarl:
        python, checkout = (str(path.absolute()) for path in arguments.jaxmarl)
        driver = [python, str(here / "jaxmarl_peer.py"), checkout]
        peers |= {f"JaxMARL {workload}": Job([*driver, workload]) for workload in _MFLOP_PER_STEP}
    if arguments.avx2:
        os.environ.update(_AVX2)
    jobs = beside_earlier(our_jobs(), arguments.earlier) if arguments.earlier else our_jobs()
    jobs = {name: job for name, job in (jobs | peers).items() if re.search(arguments.only, name)}
    results: dict[str, list[dict[str, float]]] = {name: [] for name in jobs}
    for _ in range(arguments.rounds):
        # By workload, so that what is compared is measured close in time.
        for name in sorted(jobs, key=lambda name: [workload in name for workload in _MFLOP_PER_STEP]):
            results[name].append(measure(jobs[name], arguments.seconds))
            print(f"{name}: {results[name][-1]['steps_per_second']:,.0f}", file=sys.stderr, flush=True)
    print_results(jobs, list(peers), results)


if __name__ == "__main__":
    main()
