"""Curricula and pools reach Ray's workers."""

import pytest

from ding_marl import load_metrics
from tests.goals.test_curricula import first_marks, marked
from tests.helpers import rollouts


@pytest.mark.slow
def test_a_schedule_and_a_pool_reach_the_workers(instance, tmp_path):
    pool = {"env.team": "a", "env.others": "pool", "env.pool.every_steps": 64}
    values = marked({"collector.type": "ray", "env.schedule.mark": [[0, 0.0], [256, 8.0]]} | pool)
    _, played = rollouts(values, tmp_path, 5)
    assert [first_marks(each) for each in played] == [{0}, {2}, {4}, {6}, {8}]
    assert "pool/worst_return" in load_metrics(tmp_path)[-1]
