"""What the tests of the two grid families share."""

import gymnasium
import numpy as np
import pytest
from scipy.stats import chi2_contingency

from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Runner
from ding_marl.envs.source import EnvSource

PACKAGES = {"lbf": "lbforaging", "rware": "rware"}


def started(task, copies=1, **kwargs):
    options = EnvOptions(env_id=task, kwargs=kwargs)
    runner = Runner(EnvSource(options).make(copies), options)
    runner.reset(np.arange(copies), np.arange(copies))
    return runner


def step(runner, actions, active=None):
    actions = np.array(actions)[..., None]
    runner.step([actions], np.ones(len(actions), bool) if active is None else np.array(active))


def reference_of(task, **kwargs):
    """The package's own version. Made directly, as `gymnasium.make` keeps `max_episode_steps` for itself."""
    family, name = task.split("/")
    pytest.importorskip(PACKAGES[family])
    spec = gymnasium.spec(name)
    return gymnasium.envs.registration.load_env_creator(spec.entry_point)(**spec.kwargs | kwargs)


def assert_alike(ours, theirs):
    """Each column of the two samples has one distribution, by a chi-squared test."""
    for column, pair in enumerate(zip(np.transpose(ours), np.transpose(theirs), strict=True)):
        counts = np.array([[(sample == value).sum() for value in np.union1d(*pair)] for sample in pair])
        rare = counts.sum(0) < 5 * counts.sum() / counts.sum(1).min()
        pooled = np.column_stack([counts[:, ~rare], counts[:, rare].sum(1)])
        assert chi2_contingency(pooled[:, pooled.any(0)]).pvalue > 1e-4, (column, counts)
