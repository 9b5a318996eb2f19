"""Whole training on a GPU against one core of the same computer, in steps a second.

python -m dizoo.benchmarks.gpu [SECONDS]
"""

import sys
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from ding_marl.envs import BatchedEnv, EnvSpec
from dizoo.benchmarks.speed import DEFAULTS, measure, ours

_SPREAD = f"{DEFAULTS} plan=false env.env_id=mpe/simple_spread policy.type="
CASES = {
    "speed_qmix": "speed_qmix",
    "speed_mappo": "speed_mappo",
    "speed_happo": "speed_happo",
    "default qmix": f"{_SPREAD}qmix",
    "default mappo": f"{_SPREAD}mappo",
    "default masac": f"{_SPREAD}masac",
    "speed_mappo, 512x512": "speed_mappo policy.model.encoder_hidden_size_list=[512,512]",
    "default mappo, 64x64 pictures": f"{_SPREAD}mappo env.env_id={__file__}:Pictures",
}


class Pictures(BatchedEnv):
    """Three agents look at noise for 25 steps. It costs next to nothing, so the networks set the pace."""

    def __init__(self, num_envs: int) -> None:
        seen = dict.fromkeys("abc", spaces.Box(0, 255, (64, 64, 3), np.uint8))
        super().__init__(EnvSpec.from_spaces(seen, dict.fromkeys("abc", spaces.Discrete(5))), num_envs)
        self.clock = np.zeros(num_envs, int)
        pictures = self.observed.obs[0][1]
        pictures[:] = np.random.default_rng(0).integers(256, size=pictures.shape)

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self.clock[indices] = 0

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        self.clock += active
        self.outcome.reward[:] = actions[0][..., 0] == 0
        self.outcome.done[:] = self.clock == 25
        self.outcome.truncated[:] = self.outcome.done[:, None]


if __name__ == "__main__":
    seconds = float(sys.argv[1]) if sys.argv[1:] else 5
    print(f"{'':<32}{'CPU':>10}{'GPU':>10}")
    for name, words in CASES.items():
        jobs = (ours(f"train {words} threads=1 policy.device={device}") for device in ("cpu", "cuda"))
        on_cpu, on_gpu = (measure(job, seconds)["steps_per_second"] for job in jobs)
        print(f"{name:<32}{on_cpu:>10,.0f}{on_gpu:>10,.0f}", flush=True)
