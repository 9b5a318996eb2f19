"""With default settings, COMA, HATRPO and MAT learn the cases that the matrix leaves out."""

import pytest

from tests import tasks
from tests.learning.test_small_tasks import learns

pytestmark = pytest.mark.slow
NAMES = ("coma", "hatrpo", "mat")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("scale", "offset"), [(0.001, 0), (1, -10_000)])
def test_tiny_and_offset_rewards(tmp_path, name, scale, offset):
    """Case L10."""
    assert learns(
        tmp_path, name, lambda: tasks.Lock(scale, offset), 2 * scale + 6 * offset, 60_000, 0.05 * scale
    )


@pytest.mark.parametrize("name", NAMES)
def test_one_side_of_a_game_of_turns(tmp_path, name):
    """Case E7: on every other step, nobody of the team acts."""
    assert learns(tmp_path, name, tasks.Nim, 1, 60_000, 0.01, {"env.team": ["first"]})


@pytest.mark.parametrize("name", NAMES)
def test_a_cue_remembered_over_five_steps(tmp_path, name):
    assert learns(tmp_path, name, tasks.Memory, 2, 60_000, 0.05)
