"""Seeded runs give what the release gave."""

import json

import numpy as np
import pytest

from ding_marl.registry import POLICY_REGISTRY
from tests.runs import recorded

ARITHMETIC, *RECORDS = map(json.loads, recorded.FILE.read_text(encoding="utf-8").splitlines())
NEWER_METRICS = ("train/reward_min", "train/reward_max", "explained_variance")


def as_released(state):
    """The release packed what it knew of the rewards' offset into two numbers."""
    modules = state["policy"]["modules"]
    undecided, length, truncated = (
        modules.pop(f"rewards.{key}") for key in ("undecided", "length", "truncated")
    )
    modules["rewards.offset"] = np.where(undecided, np.float32(1e-30), modules["rewards.offset"])
    modules["rewards.horizon"] = np.array(int(length) or -int(truncated))


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["name"])
@pytest.mark.parametrize("fused", [False, True], ids=["plain", "fused"])
def test_a_recorded_run_repeats(tmp_path, record, fused):
    """Bit for bit on the recording's path, kind of processor and packages, and within rounding otherwise."""
    changes = {"policy.robust_norm": False, "policy.fused": fused}
    now = recorded.train(record["name"], tmp_path, changes, as_released)
    assert now["keys"] == record["keys"]
    assert now["weights"] == pytest.approx(record["weights"], rel=1e-3)
    now["rows"] = [{key: row[key] for key in row if key not in NEWER_METRICS} for row in now["rows"]]
    counters = ("env_step", "train_iter")
    for ours, theirs in zip(now["rows"], record["rows"], strict=True):
        assert ours.keys() == theirs.keys()
        assert [ours[key] for key in counters] == [theirs[key] for key in counters]
    if not fused and recorded.arithmetic() == ARITHMETIC:
        assert now == record


def test_every_released_policy_is_recorded():
    names = {recorded.RUNS[record["name"]][0] for record in RECORDS}
    assert len(names) == 17 and names <= set(POLICY_REGISTRY.names())
