"""Times a baseline of JaxMARL's repository at a workload's settings. Run it with JaxMARL's own Python.

python jaxmarl_peer.py CHECKOUT qmix|mappo|happo SECONDS
"""

import json
import os
import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_PPO = dict(NUM_ENVS=128, NUM_STEPS=25, UPDATE_EPOCHS=4, NUM_MINIBATCHES=1)
_QMIX = dict(NUM_STEPS=25, MIXER_HYPERNET_HIDDEN_DIM=64, LEARNING_STARTS=1000, TEST_DURING_TRAINING=False)
# It has no HAPPO, and no feed-forward MAPPO for this task, so the nearest algorithms stand in.
_BASELINES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "qmix": ("QLearning/qmix_rnn.py", "QLearning/config/alg/ql_rnn_mpe.yaml", _QMIX),
    "mappo": ("IPPO/ippo_ff_mpe.py", "IPPO/config/ippo_ff_mpe.yaml", _PPO | dict(ACTIVATION="relu")),
    "happo": (
        "MAPPO/mappo_rnn_mpe.py",
        "MAPPO/config/mappo_homogenous_rnn_mpe.yaml",
        _PPO | dict(FC_DIM_SIZE=64, GRU_HIDDEN_DIM=64),
    ),
}
_WARM_UP = {"qmix": 40, "mappo": 2, "happo": 2}  # iterations; QMIX learns once its replay has 32 rows


def main(checkout: Path, workload: str, seconds: float) -> None:
    import jax
    import jaxmarl
    from jaxmarl.wrappers.baselines import MPELogWrapper
    from omegaconf import OmegaConf

    script, settings, changes = _BASELINES[workload]
    config = dict(OmegaConf.load(checkout / "baselines" / settings)) | changes
    config |= dict(WANDB_MODE="timed", TOTAL_TIMESTEPS=4e6, ENV_KWARGS={})
    marks: list[float] = []

    def log(*_: Any, **__: Any) -> None:
        marks.append(time.perf_counter())
        timed = marks[_WARM_UP[workload] :]
        if timed and timed[-1] - timed[0] >= seconds:
            steps = (len(timed) - 1) * config["NUM_ENVS"] * config["NUM_STEPS"]
            print(json.dumps({"steps_per_second": steps / (timed[-1] - timed[0])}), flush=True)
            os._exit(0)  # nothing else stops a compiled loop

    sys.modules["wandb"] = SimpleNamespace(log=log)  # type: ignore[assignment]
    make_train = runpy.run_path(str(checkout / "baselines" / script))["make_train"]
    env = [MPELogWrapper(jaxmarl.make(config["ENV_NAME"]))] if workload == "qmix" else []
    jax.block_until_ready(jax.jit(make_train(config, *env))(jax.random.PRNGKey(0)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
