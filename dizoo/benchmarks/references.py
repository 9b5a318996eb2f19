"""The package that each compiled task follows, and scoring a team there."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from ding_marl import ConfigError, load_actor
from ding_marl.config.files import merge
from ding_marl.deploy.evaluation import score
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.source import EnvSource
from ding_marl.errors import RunError, import_extra

EPISODES = 320
_MPE2_VERSIONS = {"simple_reference": 3}  # the others are at 4


class Reference(NamedTuple):
    env_id: str
    kwargs: dict[str, Any]
    package: str | None = None  # None if the task is its own reference
    episodes: int = EPISODES
    info_key: str | None = None  # the score, if that is not the return

    @property
    def needs_jax(self) -> bool:
        return self.package == "jaxmarl"


def task_id(options: EnvOptions) -> str:
    """`mpe/simple_spread`, whether or not the config gives the family as `env.type`."""
    return "/".join(filter(None, (options.type, options.env_id)))


def reference_of(options: EnvOptions) -> Reference:
    """Episodes of 500 and 1,000 steps in Python are too slow to play 320 of."""
    family, _, task = task_id(options).partition("/")
    family, kwargs = family.lower(), merge(options.kwargs, options.eval_kwargs)
    if family == "mpe":
        return Reference(f"mpe2.{task}_v{_MPE2_VERSIONS.get(task, 4)}:parallel_env", kwargs, "mpe2")
    if family == "lbf":
        return Reference(f"lbforaging:{_in_full(task, 'Foraging-', '-v3')}", kwargs, "lbforaging")
    if family == "rware":
        return Reference(f"rware:{_in_full(task, 'rware-', '-v2')}", kwargs, "rware", episodes=64)
    if family == "smax":
        kwargs = {"map_name": task} | kwargs
        return Reference("dizoo.smax.reference:make", kwargs, "jaxmarl", info_key="battle_won")
    episodes = 16 if family.startswith("dizoo.mamujoco.") else EPISODES
    return Reference(task_id(options), kwargs, episodes=episodes)


def _in_full(task: str, prefix: str, version: str) -> str:
    """The zoo lets a name leave out either end, and the packages do not."""
    return prefix + task.removeprefix(prefix).removesuffix(version) + version


def require_package(reference: Reference, jax_python: str | None) -> None:
    """Refuse now what would otherwise fail after training."""
    if not reference.needs_jax:
        if reference.package is not None:
            import_extra(reference.package, "envs")
            # The zoo has sizes and arguments that the packages lack.
            EnvSource(EnvOptions.parse({"env_id": reference.env_id, "kwargs": reference.kwargs})).close()
    elif jax_python is None and importlib.util.find_spec("jaxmarl") is None:
        raise ConfigError(
            "SMAX is scored in JaxMARL, which is not installed here. "
            "Give --jax-python, a Python that has both jaxmarl and ding-marl."
        )


def score_in_reference(run: Path, options: EnvOptions, seed: int, jax_python: str | None) -> float:
    """The mean score of the run's best team. No evaluation during training played these episodes."""
    reference = reference_of(options)
    if reference.needs_jax:
        result = _evaluate_in(jax_python or sys.executable, run, reference, seed)
    else:
        if reference.package is not None:
            there = {"type": None, "env_id": reference.env_id}
            options = EnvOptions.parse(options.model_dump() | there)
        result = vars(score(load_actor(run), options, None, reference.episodes, seed, None, None))
    return result["metrics"][reference.info_key] if reference.info_key else result["mean_return"]


def _evaluate_in(python: str, run: Path, reference: Reference, seed: int) -> dict[str, Any]:
    words = [python, "-m", "ding_marl", "eval", str(run), f"env.kwargs={json.dumps(reference.kwargs)}"]
    words += ["--env", reference.env_id, "--episodes", str(reference.episodes), "--seed", str(seed), "--json"]
    try:
        done = subprocess.run(words, capture_output=True, text=True, check=False)
    except OSError as error:
        raise ConfigError(f"Could not run '{python}': {error.strerror}. Check --jax-python.") from None
    if done.returncode:
        raise RunError(f"Scoring '{run}' with '{python}' failed. The run is kept.\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])
