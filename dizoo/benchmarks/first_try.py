"""What a first try gives: only an environment and a budget, on tasks of many kinds.

python -m dizoo.benchmarks.first_try [TASK ...] [--learners auto sb3] [--seeds 101 102 103] [--pogema PYTHON]

A learner is a policy's name, `sb3` for Stable-Baselines3, `random`, or `rule` for the task's own.
After a policy's name, `+model` adds a world model, `+plain` forbids one, and `+teacher` adds the task's
rule. Results are kept in --out, so a command that was stopped goes on where it was.
"""

import argparse
import json
import shutil
import time
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from ding_marl import ConfigError, load_actor, serial_pipeline
from ding_marl.deploy.evaluation import score
from ding_marl.envs.controllers import load_controller
from ding_marl.envs.options import EnvOnly
from ding_marl.runs.diagnosis import find_symptoms
from ding_marl.studies.report.reading import read_run

SCORING_SEED = 7_000_000  # of episodes that no run trains on, or chooses its best team by


class Task(NamedTuple):
    env: dict[str, Any]
    steps: int
    episodes: int = 500
    metric: str | None = None  # a number in `info`, in place of the return
    flat: bool = False  # any entities that it declares are not used
    rule: str | None = None


_FIXED = "random", "rule"  # these learn nothing, so one seed is enough
_WAITING = "system_total_waiting_time"
TASKS = {
    "spread": Task({"env_id": "mpe/simple_spread"}, 100_000, flat=True),
    "mpe2_spread": Task({"env_id": "mpe2.simple_spread_v4:parallel_env"}, 100_000, flat=True),
    "speaker_listener": Task({"env_id": "mpe/simple_speaker_listener"}, 100_000),
    "foraging": Task({"env_id": "lbf/Foraging-8x8-2p-2f-v3"}, 100_000),
    "battle": Task({"env_id": "smax/2s3z"}, 100_000, metric="battle_won"),
    "corridors": Task({"env_id": "games/corridors"}, 30_000),
    "commons": Task({"env_id": "games/commons"}, 20_000),
    "joint_foraging": Task({"env_id": "lbf/Foraging-8x8-2p-2f-coop-v3"}, 200_000),
    "traffic": Task(
        {"env_id": "traffic/grid2x2", "info_metrics": {_WAITING: "mean"}},
        10_000,
        10,
        _WAITING,
        rule="dizoo.traffic.scripted:MaxPressure",
    ),
    "wireless": Task(
        {"env_id": "wireless/small"}, 20_000, 20, rule="dizoo.wireless.scripted:StrongestSignal"
    ),
    "pathfinding": Task(
        {"env_id": "pathfinding/8x8"}, 30_000, 200, rule="dizoo.pathfinding.scripted:ShortestPath"
    ),
    "balance": Task({"env_id": "vmas/balance", "team_reward": "mean"}, 70_000, 64),
    "cheetah": Task({"env_id": "dizoo.mamujoco.envs.robots:make", "team_reward": "mean"}, 100_000, 5),
    "reference": Task({"env_id": "mpe/simple_reference"}, 100_000),
    "hunt": Task({"env_id": "mpe/simple_tag", "team": ["adversary_*"], "others": "random"}, 50_000),
    "decoy": Task(
        {"env_id": "mpe2.simple_adversary_v3:parallel_env", "team": ["agent_*"], "others": "random"},
        15_000,
        200,
    ),
    "warehouse": Task({"env_id": "rware/rware-tiny-2ag-easy-v2"}, 200_000, 50),
    # Held out: do not tune the plan's rules on these.
    "navigation": Task({"env_id": "vmas/navigation"}, 30_000, 64),
    "formation": Task({"env_id": "mpe2.simple_formation_v2:parallel_env"}, 60_000, 200),
}


def try_once(task: Task, learner: str, seed: int, folder: Path, python: str | None) -> dict[str, Any]:
    """The score, and the CPU time of this process, which leaves out any workers."""
    values = {"env": task.env} | ({"env_manager": {"python": python}} if python else {})
    options, began, notes = EnvOnly.parse(values).env, time.process_time(), {}
    if learner == "sb3":
        from dizoo.benchmarks.sb3_peer import train_and_play

        played = train_and_play(options, task.steps, seed, task.episodes, SCORING_SEED)
        return {"score": float(played.info_means()[task.metric] if task.metric else played.returns.mean())}
    if task.rule is None and learner.endswith(("rule", "+teacher")):
        raise ConfigError("This task has no rule.")
    actor: Any = load_controller(str(task.rule)) if learner == "rule" else learner
    if learner not in _FIXED:
        shutil.rmtree(folder, ignore_errors=True)
        kind, _, aid = learner.partition("+")
        section = {"type": kind} | ({"entities": {"use": False}} if task.flat else {})
        config = values | {"policy": section, "threads": 1, "log": {"quiet": True}}
        aids: dict[str, dict[str, Any]] = {
            "": {},
            "plain": {"world_model": None},
            "model": {"world_model": {"type": "ensemble"}},
            "teacher": {"teacher": {"actor": task.rule}},
        }
        policy = serial_pipeline(config | aids[aid], seed, max_env_step=task.steps, out_dir=folder)
        actor, run = load_actor(folder), read_run(folder)
        options = EnvOnly.parse(values | {"env": policy.env_options.model_dump()}).env
        symptoms = find_symptoms(run.rows, run.config, run.summary.get("random"), ended=True)
        notes = {
            "policy": policy.options.type + " in a world model" * bool(run.config.get("world_model")),
            "sampled": actor.sampled,
            "cpu_minutes": round((time.process_time() - began) / 60, 1),
            "symptoms": [symptom.name for symptom in symptoms],
        }
    result = score(actor, options, None, task.episodes, SCORING_SEED, None, None)
    return {"score": result.metrics[task.metric] if task.metric else result.mean_return} | notes


def _in_words(results: list[dict[str, Any]]) -> str:
    scores = [result["score"] for result in results]
    words = f"{median(scores):.3g} ({', '.join(f'{each:.3g}' for each in scores)})"
    if "policy" in results[0]:
        kinds = {result["policy"] + (", sampled" if result["sampled"] else "") for result in results}
        words += f"  {'; '.join(sorted(kinds))}  {max(each['cpu_minutes'] for each in results)} CPU-minutes"
    return "  ".join([words, *sorted({name for each in results for name in each.get("symptoms", ())})])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"Default: all of {', '.join(TASKS)}")
    parser.add_argument("--learners", nargs="+", default=["random", "sb3", "auto"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    parser.add_argument("--steps", type=int, help="in place of each task's budget")
    parser.add_argument("--flat", action="store_true", help="read no task's entities; spread never does")
    parser.add_argument("--pogema", metavar="PYTHON", help="an interpreter that has pogema")
    parser.add_argument("--out", type=Path, default=Path("runs/first_try"))
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.tasks if name not in TASKS]:
        parser.error(f"There is no task {unknown[0]}. Choose from: {', '.join(TASKS)}.")
    for name in arguments.tasks or TASKS:
        python = arguments.pogema if name == "pathfinding" else None
        task = TASKS[name]._replace(flat=TASKS[name].flat or arguments.flat)
        task = task._replace(steps=arguments.steps or task.steps)
        for learner in arguments.learners:
            files = [
                arguments.out
                / (name + "_flat" * task.flat + f"_{task.steps}" * bool(arguments.steps))
                / learner
                / f"seed_{seed}.json"
                for seed in arguments.seeds[: 1 if learner in _FIXED else None]
            ]
            try:
                for seed, file in zip(arguments.seeds, files):
                    if not file.exists():
                        file.parent.mkdir(parents=True, exist_ok=True)
                        result = try_once(task, learner, seed, file.with_suffix(""), python)
                        file.write_text(json.dumps(result), encoding="utf-8")
                words = _in_words([json.loads(file.read_bytes()) for file in files])
            except ConfigError as error:  # a simulator that is not installed, or actions that do not fit
                words = f"not run: {error}"
            print(f"{name:<18}{learner:<14}{words}", flush=True)


if __name__ == "__main__":
    main()
