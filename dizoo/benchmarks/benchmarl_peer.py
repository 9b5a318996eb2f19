"""Times BenchMARL on the MAPPO workload, with VMAS's batched spread. `speed.py` runs this file with the
Python that has BenchMARL.
"""

import json
import sys
import time
from typing import Any

import torch
from benchmarl.algorithms import MappoConfig
from benchmarl.environments import VmasTask
from benchmarl.experiment import Callback, Experiment, ExperimentConfig
from benchmarl.models import MlpConfig


class Timer(Callback):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds
        self.marks: list[float] = []

    def on_batch_collected(self, batch: Any) -> None:
        marks = self.marks
        marks.append(time.perf_counter())
        if len(marks) > 2 and marks[-1] - marks[1] >= self.seconds:
            rate = 3200 * (len(marks) - 2) / (marks[-1] - marks[1])
            print("\n" + json.dumps({"steps_per_second": rate, "updates_per_step": 4 / 3200}))
            sys.exit(0)


def main(seconds: float) -> None:
    torch.set_num_threads(1)
    config = ExperimentConfig.get_from_yaml()
    config.loggers, config.create_json, config.save_folder = [], False, "."
    config.evaluation = config.render = config.prefer_continuous_actions = False
    config.on_policy_collected_frames_per_batch = config.on_policy_minibatch_size = 3200
    config.on_policy_n_envs_per_worker, config.on_policy_n_minibatch_iters = 128, 4
    task = VmasTask.SIMPLE_SPREAD.get_from_yaml()
    task.config["max_steps"] = 25
    model = MlpConfig(num_cells=[64, 64], activation_class=torch.nn.ReLU, layer_class=torch.nn.Linear)
    Experiment(task, MappoConfig.get_from_yaml(), model, 0, config, callbacks=[Timer(seconds)]).run()


if __name__ == "__main__":
    main(float(sys.argv[1]))
