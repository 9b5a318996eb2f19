"""The stage that plays in Ray workers, and replaces those that fail."""

import itertools
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np
import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ding_marl.config.sent_files import UserFiles
from ding_marl.distributed.cluster import connected, release, reserve, sharing_a_cpu
from ding_marl.distributed.joining import join_played
from ding_marl.distributed.rollout_worker import Orders, Recipe, RolloutWorker, WorkerFailure
from ding_marl.envs.copy_numbers import Lease
from ding_marl.errors import ConfigError, EnvError, notice
from ding_marl.middleware import Context
from ding_marl.middleware.collector import Collector, conditions_of, note_restarts, quota_of
from ding_marl.middleware.rollout_check import RolloutCheck
from ding_marl.middleware.rollouts import Played, Quota, allocate_rollout, played_as_state, played_from_state
from ding_marl.policy.acting import player_for

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer

_ONE_CPU = {"CPU": 1}
_REPLACE_SECONDS = 3  # to find a free CPU for a replacement
_CLOSE_SECONDS = 3
_LARGEST_INLINE = 100_000  # bytes; Ray would store a larger argument once for each worker
# Episodes for each copy that clear a worker's faults. Rollouts would not do: a fault that comes late
# in every episode lets many through.
_EPISODES_TO_FORGIVE = 10


@dataclass(eq=False)
class _Worker:
    """A share of the copies, and the process that now plays it."""

    number: int
    first_copy: int
    quota: Quota
    starts: int = 0  # each has its own seed, so that no episode is played twice
    faults: int = 0
    episodes_since_fault: int = 0
    actor: Any = None
    reservation: Any = None
    node: str | None = None

    def __str__(self) -> str:
        last = self.first_copy + self.quota.copies - 1
        return f"Ray worker {self.number} (env copies {self.first_copy} to {last})"

    def ask(self, method: str, *arguments: Any) -> Any:
        return self.actor.call.remote(method, *arguments)


class RayCollector(Collector):
    """Plays in Ray workers.

    A replaced worker begins new episodes in the same columns. All that carries state for a column from
    one rollout to the next drops it on seeing a clock of 0, as it does after a resume.
    """

    checkpoint_key = "RayCollector"

    def __init__(self, trainer: "Trainer") -> None:
        policy, options, self._check = trainer.policy, trainer.config.collector, RolloutCheck()
        self.quota = quota_of(policy)
        copies, make_runner = self.quota.copies, trainer.make_training_envs
        self._like = allocate_rollout(
            policy.acting, self.quota.first_length, copies, policy.env_options.info_keys
        )
        self._policy, self._options, self._seed = policy, options, trainer.seed_for("collector")
        try:
            make_player = player_for(policy.options.collect)
            recipe = Recipe(make_runner, make_player, policy.actor().network, policy.options.fused)
            self._recipe: Any = cloudpickle.dumps(recipe)
        except Exception as error:
            raise ConfigError(
                f"The environment's factory or the model cannot be sent to a Ray worker: {error}. "
                "Make open files, connections and locks inside the function that needs them."
            ) from error
        self._files: Any = UserFiles.gather()
        shares = np.array_split(np.arange(copies), options.worker_num)
        episodes = np.array_split(np.arange(self.quota.n_episode or 0), options.worker_num)
        self._workers = [
            _Worker(number, int(share[0]), Quota(len(share), self.quota.length, len(own) or None))
            for number, (share, own) in enumerate(zip(shares, episodes))
        ]
        self._lease = Lease(policy.env_options, copies)
        trainer.resources.callback(self._lease.release)
        self._replaced = 0
        self._orders: Any = None
        self._awaited: dict[_Worker, Any] = {}  # the rollouts under way
        self._ahead: Played | None = None  # collected for the next iteration
        trainer.resources.enter_context(connected(options.address, options.worker_num))
        trainer.resources.callback(self._stop, self._workers)
        self._open()

    def _open(self) -> None:
        seconds = self._options.placement_timeout
        reservations = reserve(len(self._workers), _ONE_CPU, seconds)
        if None in reservations:
            release(reservations)
            raise ConfigError(
                f"The Ray cluster placed only {len(reservations) - reservations.count(None)} of "
                f"{len(reservations)} workers in {seconds:g} s. Each takes one CPU, and it has "
                f"{ray.cluster_resources().get('CPU', 0):g} in all. Lower collector.worker_num, or raise "
                "collector.placement_timeout if the cluster is busy or can grow."
            )
        self._files, self._recipe = ray.put(self._files), ray.put(self._recipe)
        for worker, fault in self._start(self._workers, reservations).items():
            raise ConfigError(
                f"{fault.text}\n{worker} could not start. Every node needs ding-marl, and the "
                "environment's packages and data."
            )

    def __call__(self, ctx: Context) -> None:
        super().__call__(ctx)
        ctx.metrics["collector/replaced_workers"] = self._replaced
        if self._options.overlap:
            self._order(ctx)

    def play(self, ctx: Context) -> Played:
        if self._ahead is None and not self._awaited:
            self._order(ctx)
        played, self._ahead = self._ahead or self._gather(), None
        return played

    def state_dict(self) -> dict[str, Any]:
        # Workers' states come after a rollout under way. Without it, a resumed replay would join two ends
        # of an episode across the gap.
        if self._awaited:
            self._ahead = self._gather()
        answers = _answers({worker: worker.ask("save") for worker in self._workers})
        self._replace(_faults(answers))
        return {
            "workers": [
                None if isinstance(each, WorkerFailure) else pickle.loads(each) for each in answers.values()
            ],
            "starts": [worker.starts for worker in self._workers],
            "replaced": self._replaced,
            "ahead": None if self._ahead is None else played_as_state(self._ahead),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._replaced = state["replaced"]
        self._ahead = None if state["ahead"] is None else played_from_state(state["ahead"], self._like)
        asked = {}
        for worker, saved, starts in zip(self._workers, state["workers"], state["starts"], strict=True):
            worker.starts = starts
            asked[worker] = worker.ask("restore", pickle.dumps(saved), self._next_seed(worker))
        self._replace(_faults(_answers(asked)))
        note_restarts(filter(None, state["workers"]))

    def _order(self, ctx: Context) -> None:
        policy = self._policy
        weights = {name: tensor.cpu().numpy() for name, tensor in policy.acting.state_dict().items()}
        exploration = cloudpickle.dumps(policy.exploration)
        orders = cloudpickle.dumps(Orders(weights, exploration, ctx.env_step, conditions_of(ctx)))
        self._orders = ray.put(orders) if len(orders) > _LARGEST_INLINE else orders
        self._ask_to_play(self._workers)

    def _ask_to_play(self, workers: Sequence[_Worker]) -> None:
        self._awaited = {
            worker: worker.ask("play", self._orders, self.quota.copies / worker.quota.copies)
            for worker in workers
        }

    def _gather(self) -> Played:
        """The rollout that was ordered. A failed worker's replacement plays its part, on the same orders."""
        parts: dict[_Worker, Played] = {}
        while self._awaited:
            faults = {}
            for worker, answer in _answers(self._awaited).items():
                if isinstance(answer, WorkerFailure):
                    faults[worker] = answer
                    continue
                parts[worker] = part = pickle.loads(answer)
                worker.episodes_since_fault += 0 if part.episodes is None else len(part.episodes.returns)
                if worker.episodes_since_fault >= _EPISODES_TO_FORGIVE * worker.quota.copies:
                    worker.faults = 0
            self._replace(faults)
            self._ask_to_play(list(faults))
        return join_played([parts[worker] for worker in self._workers])

    def _replace(self, faults: dict[_Worker, WorkerFailure]) -> None:
        while faults:
            for worker, fault in faults.items():
                worker.faults, worker.episodes_since_fault = worker.faults + 1, 0
                if worker.faults > self._options.max_restarts:
                    raise EnvError(
                        f"{fault.text}\n{worker} has failed {worker.faults} time(s), and "
                        f"collector.max_restarts is {self._options.max_restarts}. The last checkpoint is "
                        "intact."
                    )
            for worker, fault in faults.items():
                notice(
                    f"{worker} failed after step {self._policy.env_step:,}. It is being replaced, and its "
                    f"unfinished rollout and episodes are dropped. The cause:\n{fault.text}"
                )
            workers = list(faults)
            self._replaced += len(workers)
            self._stop(workers)
            reservations = reserve(len(workers), _ONE_CPU, _REPLACE_SECONDS)
            if crowded := reservations.count(None):
                notice(f"The cluster has no free CPU for {crowded} new worker(s), which will share others'.")
            faults = self._start(workers, reservations)

    def _start(self, workers: Sequence[_Worker], reservations: list[Any]) -> dict[_Worker, WorkerFailure]:
        actors: Any = ray.remote(RolloutWorker)
        # Nodes known to be alive, since Ray takes many seconds to notice that one is not.
        alive = [worker.node for worker in self._workers if worker.node]
        hosts = itertools.cycle(alive or [ray.get_runtime_context().get_node_id()])
        asked = {}
        for worker, reservation in zip(workers, reservations):
            place = (
                sharing_a_cpu(next(hosts), or_elsewhere=True)
                if reservation is None
                else dict(num_cpus=1, scheduling_strategy=PlacementGroupSchedulingStrategy(reservation))
            )
            # Ray must not restart an actor itself, or repeat a call: a rollout would be played twice.
            worker.actor = actors.options(**place, max_restarts=0).remote()
            worker.reservation, seed = reservation, self._next_seed(worker)
            numbers = self._lease.numbers[worker.first_copy :][: worker.quota.copies]
            asked[worker] = worker.ask("start", self._files, self._recipe, worker.quota, seed, numbers)
        answers = _answers(asked)
        for worker, node in answers.items():
            worker.node = None if isinstance(node, WorkerFailure) else node
        return _faults(answers)

    def _stop(self, workers: Sequence[_Worker]) -> None:
        started = [worker for worker in workers if worker.actor is not None]
        try:
            closing = [worker.ask("close") for worker in started]
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
        finally:
            for worker in started:
                ray.kill(worker.actor)
                release([worker.reservation])
                worker.actor = worker.reservation = worker.node = None

    def _next_seed(self, worker: _Worker) -> np.random.SeedSequence:
        worker.starts += 1
        key = (*self._seed.spawn_key, worker.number, worker.starts)
        return np.random.SeedSequence(self._seed.entropy, spawn_key=key)


def _answers(asked: dict[_Worker, Any]) -> dict[_Worker, Any]:
    """Each worker's answer, or its WorkerFailure."""
    answers = {}
    for worker, reference in asked.items():
        try:
            answers[worker] = ray.get(reference)
        except ray.exceptions.RayError as error:
            answers[worker] = WorkerFailure(f"Its process or its node was lost. Ray says: {error}".rstrip())
    return answers


def _faults(answers: dict[_Worker, Any]) -> dict[_Worker, WorkerFailure]:
    return {worker: answer for worker, answer in answers.items() if isinstance(answer, WorkerFailure)}
