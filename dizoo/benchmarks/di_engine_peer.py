"""Times DI-engine on a workload. `speed.py` runs this file with the Python that has DI-engine."""

import copy
import importlib
import json
import sys
import time
from typing import Any

_SETTINGS: dict[str, dict[str, Any]] = {
    # Its samples are chunks of `unroll_len` steps, and its mixer is as wide as the last hidden layer.
    "qmix": dict(
        env=dict(collector_env_num=8),
        policy=dict(
            model=dict(hidden_size_list=[64]),
            collect=dict(n_sample=8, unroll_len=25, env_num=8),
            learn=dict(update_per_collect=1, batch_size=32),
        ),
    ),
    # Its critic runs once for each agent.
    "mappo": dict(
        env=dict(collector_env_num=128),
        policy=dict(
            recompute_adv=False,
            model=dict(
                actor_head_hidden_size=64,
                actor_head_layer_num=1,
                critic_head_hidden_size=64,
                critic_head_layer_num=1,
            ),
            collect=dict(n_sample=3200, env_num=128),
            learn=dict(epoch_per_collect=4, batch_size=3200),
        ),
    ),
}
_WARM_UP_ITERATIONS = {"qmix": 8, "mappo": 1}


def main(workload: str, seconds: float) -> None:
    import torch
    from ding import entry
    from ding.utils import deep_merge_dicts
    from ding.worker import SampleSerialCollector

    torch.set_num_threads(1)
    zoo = importlib.import_module(f"dizoo.petting_zoo.config.ptz_simple_spread_{workload}_config")
    quiet = dict(
        env=dict(evaluator_env_num=1, n_evaluator_episode=1),
        policy=dict(cuda=False, eval=dict(env_num=1, evaluator=dict(eval_freq=10**9))),
    )
    config = type(zoo.main_config)(
        deep_merge_dicts(deep_merge_dicts(zoo.main_config, quiet), _SETTINGS[workload])
    )
    create = copy.deepcopy(zoo.create_config)
    create.env_manager.type = "base"  # the faster of its managers on one core
    marks: list[tuple[float, int, int]] = []
    collect = SampleSerialCollector.collect

    def timed_collect(collector: Any, *arguments: Any, **keywords: Any) -> Any:
        marks.append((time.perf_counter(), collector.envstep, keywords["train_iter"]))
        if len(marks) > _WARM_UP_ITERATIONS[workload] + 1:
            elapsed, steps, updates = (b - a for a, b in zip(marks[_WARM_UP_ITERATIONS[workload]], marks[-1]))
            if elapsed >= seconds:
                print(
                    "\n"
                    + json.dumps({"steps_per_second": steps / elapsed, "updates_per_step": updates / steps})
                )
                sys.exit(0)
        return collect(collector, *arguments, **keywords)

    SampleSerialCollector.collect = timed_collect
    (entry.serial_pipeline if workload == "qmix" else entry.serial_pipeline_onpolicy)(
        (config, create), seed=0
    )


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
