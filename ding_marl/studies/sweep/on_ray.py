"""Training planned runs as Ray Tune trials."""

import contextlib
import dataclasses
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import ray

from ding_marl.config.sent_files import UserFiles
from ding_marl.distributed.cluster import connected, release, reserve
from ding_marl.distributed.tuning import run_trials
from ding_marl.errors import ConfigError
from ding_marl.machine import cpu_allowance
from ding_marl.studies.sweep.local import pack_job
from ding_marl.studies.sweep.plan import PlannedRun
from ding_marl.studies.sweep.process import start_on_node
from ding_marl.studies.sweep.worker import GRACE_SECONDS
from ding_marl.training.schema import Config


class RayTrainer:
    """Every trial reserves what the largest of the sweep's configs needs."""

    def __init__(self, configs: Sequence[Config], env_fn: Any, model: Any, jobs: int | None) -> None:
        self._configs, self._env_fn, self._model, self._jobs = configs, env_fn, model, jobs
        self._threads = max(config.threads or 1 for config in configs)
        self._workers = max(c.collector.worker_num if c.collector.type == "ray" else 0 for c in configs)
        self._resources: dict[str, float] = {"CPU": self._threads}
        self._started: dict[Path, PlannedRun] = {}

    @contextlib.contextmanager
    def connected(self, most_runs: int) -> Iterator[None]:
        addresses = {config.collector.address for config in self._configs} - {None}
        if len(addresses) > 1:
            raise ConfigError("The configs differ in collector.address, but a sweep runs on one cluster.")
        each = self._threads + self._workers
        at_once = min(self._jobs or max(cpu_allowance() // each, 1), most_runs)
        with connected(next(iter(addresses), None), at_once * each):
            policies = [config.policy for config in self._configs]
            on_gpu = any(each.device != "cpu" if each.device else each.cuda for each in policies)
            if on_gpu and ray.cluster_resources().get("GPU"):
                self._resources["GPU"] = 1
            self._require_room()
            yield

    def train(
        self,
        runs: Iterator[PlannedRun],
        on_end: Callable[[PlannedRun, str | None], None],
        on_change: Callable[[PlannedRun], Iterable[PlannedRun]] = lambda _: (),
    ) -> None:
        """`runs` is read only as places come free. `on_change` gives the runs that should stop early."""
        self._runs, self._on_end, self._on_change = runs, on_end, on_change
        self._files = UserFiles.gather()
        run_trials(self, start_on_node, self._resources, GRACE_SECONDS)

    def next_job(self, running: int) -> tuple[Path, bytes] | None:
        if running >= self._most_at_once() or (run := next(self._runs, None)) is None:
            return None
        self._started[run.path.absolute()] = run
        # Left open, `threads` would follow the node's CPUs and not the trial's.
        run = dataclasses.replace(run, config=run.config.changed({"threads": run.config.threads or 1}))
        address = ray.get_runtime_context().gcs_address
        return run.path.absolute(), pickle.dumps(
            (self._files, pack_job(run, self._env_fn, self._model), address)
        )

    def on_change(self, folder: Path) -> list[Path]:
        return [run.path.absolute() for run in self._on_change(self._started[folder])]

    def on_end(self, folder: Path, error: str | None) -> None:
        self._on_end(self._started[folder], error)

    def _most_at_once(self) -> int:
        fit = max(int(ray.cluster_resources().get("CPU", 0) // (self._threads + self._workers)), 1)
        # Trials that took every CPU would leave none for their rollout workers.
        return min(self._jobs or fit, fit) if self._workers else self._jobs or fit

    def _require_room(self) -> None:
        def fits(node: dict[str, Any]) -> bool:
            return node["Alive"] and all(node["Resources"].get(k, 0) >= n for k, n in self._resources.items())

        if any(map(fits, ray.nodes())):
            return
        seconds = max(config.collector.placement_timeout for config in self._configs)
        reservations = reserve(1, self._resources, seconds)  # a cluster that can grow adds a node for this
        release(reservations)
        if None in reservations:
            needs = " and ".join(f"{count:g} {kind}" for kind, count in self._resources.items())
            raise ConfigError(
                f"Each run needs {needs} on one node, and the Ray cluster has no such node after "
                f"{seconds:g} s. Lower `threads`, or add a node."
            )
