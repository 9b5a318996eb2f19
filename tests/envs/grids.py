"""What the tests of the two grid families share."""

import gymnasium
import numpy as np
import pytest
from scipy.stats import chi2_contingency

PACKAGES = {"lbf": "lbforaging", "rware": "rware"}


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
