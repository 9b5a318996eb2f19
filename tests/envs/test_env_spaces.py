"""Spaces, from their description to values and back."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from ding_marl import ConfigError
from ding_marl.envs import EnvSpec
from tests.envs.harness import train
from tests.envs.toys import Scripted, box

VECTOR, CHOICE = box(1), spaces.Discrete(2)


def group(observation=VECTOR, action=CHOICE, **options):
    """Through JSON, as a checkpoint holds it."""
    spec = EnvSpec.from_spaces({"a": observation}, {"a": action}, **options)
    return EnvSpec(json.loads(json.dumps(spec.description, allow_nan=False))).groups[0]


def encoded(space, value, **options):
    codec = group(space, **options).observation
    parts = [np.zeros(part.shape, part.dtype) for part in codec.parts]
    codec.encode(value, parts)
    return parts


@pytest.mark.parametrize(
    "space, value, vector",
    [
        (spaces.Box(0, 9, (2, 2), np.int64), [[1, 2], [3, 4]], [1, 2, 3, 4]),
        (spaces.Box(0, 1, (2,), bool), np.array([True, False]), [1, 0]),
        (box(), 2.5, [2.5]),
        (spaces.Discrete(3, start=4), np.int64(5), [0, 1, 0]),
        (spaces.MultiDiscrete([2, 3], start=[1, -1]), [1, 1], [1, 0, 0, 0, 1]),
        (spaces.MultiBinary([3, 3, 2]), np.ones((3, 3, 2)), [1] * 18),
        (spaces.Dict(x=box(1), mission=spaces.Text(9)), {"x": [3], "mission": "go"}, [3]),
        (spaces.Dict({2: CHOICE, 1: box(1)}), {2: 1, 1: [5]}, [5, 0, 1]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_observation_becomes_one_vector(space, value, vector):
    assert [part.tolist() for part in encoded(space, value)] == [vector]


@pytest.mark.parametrize(
    "shape, dtype, stored",
    [
        ((12, 10, 3), np.uint8, (3, 12, 10)),
        ((4, 12, 10), np.uint8, (4, 12, 10)),
        ((12, 10), np.uint8, (1, 12, 10)),
        ((8, 8, 20), np.float32, (20, 8, 8)),
        ((20, 8, 8), np.float32, (20, 8, 8)),
        ((200, 100, 3), np.uint8, (3, 66, 33)),
    ],
)
def test_an_images_axes_are_recognised(shape, dtype, stored):
    _, image = encoded(spaces.Box(0, 255, shape, dtype), np.full(shape, 200, dtype))
    assert (image.shape, image.dtype) == (stored, dtype) and (image == 200).all()


def test_a_large_image_is_shrunk_to_the_means_of_its_blocks():
    image = np.random.default_rng(0).integers(256, size=(10, 12, 3), dtype=np.uint8)
    _, shrunk = encoded(spaces.Box(0, 255, image.shape, np.uint8), image, image_size=6)
    assert np.array_equal(shrunk, image.reshape(5, 2, 6, 2, 3).mean((1, 3)).round().transpose(2, 0, 1))


@pytest.mark.parametrize("pixel", [0.5, np.nan, 256, -1])
def test_pixels_that_a_byte_cannot_hold_are_refused(pixel):
    space = spaces.Box(0, 255, (8, 8, 3), np.uint8)
    assert (encoded(space, np.full(space.shape, 7.0))[1] == 7).all()
    with pytest.raises(ValueError, match="Give it a float space"):
        encoded(space, np.full(space.shape, pixel))


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3], [4, 5]]),
        spaces.MultiBinary(3),
        spaces.Box(-2, 2, ()),
        spaces.Box(-3, 3, (2,), np.int8),
        spaces.Box(np.float32([0, -5, -np.inf]), np.float32([1, 5, 2])),
        spaces.Dict(b=spaces.Tuple([box(2), CHOICE]), a=spaces.Box(-3, 3, (2,), np.int8)),
    ],
    ids=str,
)
def test_an_action_survives_the_round_trip(space):
    codec = group(action=space).action
    space.seed(0)
    actions = [space.sample() for _ in range(20)]
    rows = np.array([codec.encode(action) for action in actions], codec.dtype)
    for action, row, at_once in zip(actions, rows, codec.decode_each(rows), strict=True):
        back = codec.decode(row)
        assert space.contains(back) and data_equivalence(at_once, back, exact=True)
        np.testing.assert_allclose(spaces.flatten(space, back), spaces.flatten(space, action), atol=1e-6)


def test_continuous_actions_span_their_bounds_and_are_clipped():
    codec = group(action=spaces.Box(np.float32([0, -5]), np.float32([1, 5]))).action
    decoded = [codec.decode(np.float32(action)).tolist() for action in ([-1, 1], [0, 0.5], [9, -9])]
    assert decoded == [[0, 5], [0.5, 2.5], [1, -5]]


def test_one_number_is_not_taken_for_several_choices():
    with pytest.raises(ValueError, match="has shape"):
        group(action=spaces.MultiDiscrete([2, 2])).action.encode(1)


@pytest.mark.parametrize(
    "mask", [[1, 0, 0, 0, 1], {"b": [0, 0, 1], "a": [1, 0]}, ([1, 0], np.int8([0, 0, 1]))]
)
def test_a_mask_over_branches_may_be_flat_or_nested(tmp_path, mask):
    action, received = spaces.Dict(a=CHOICE, b=spaces.Discrete(3)), []
    train(
        tmp_path, lambda: Scripted(action=action, info=lambda e, a: {"action_mask": mask}, received=received)
    )
    assert received and all(actions["a"] == {"a": 0, "b": 2} for actions in received)


def test_action_bins_let_the_q_family_steer(tmp_path):
    space, received = spaces.Box(np.float32([0, -5]), np.float32([1, 5])), []
    train(tmp_path, lambda: Scripted(action=space, received=received), "qmix", 60, action_bins=3)
    taken = np.array([actions["a"] for actions in received])
    assert [np.unique(column).tolist() for column in taken.T] == [[0, 0.5, 1], [-5, 0, 5]]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (dict(observation=spaces.Text(5)), "agent 'a'.*Text"),
        (dict(observation=spaces.Dict(words=spaces.Text(5))), "holds no numbers"),
        (dict(observation=spaces.Discrete(10**6)), "Split it"),
        (dict(observation=spaces.Dict({(0, 1): CHOICE})), "Rename them"),
        (dict(action=spaces.Text(5)), "action space of agent 'a'.*Use Discrete"),
        (dict(action=spaces.OneOf([CHOICE, VECTOR])), "action space of agent 'a'.*OneOf"),
        (dict(action=spaces.Box(0, 5000, (1,), np.int64)), "float Box"),
        (dict(action=box(2), action_bins=3), "finite bounds"),
    ],
)
def test_an_unsupported_space_is_refused_with_the_way_out(arguments, message):
    with pytest.raises(ConfigError, match=message):
        group(**arguments)
