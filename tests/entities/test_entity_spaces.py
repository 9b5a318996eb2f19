"""Where sets come from, how they are stored, and what is refused."""

import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import GraphInstance

from ding_marl import ConfigError, EnvError, evaluate, serial_pipeline
from ding_marl.envs import EnvSpec
from ding_marl.envs.options import EnvOnly, EnvOptions
from ding_marl.envs.source import EnvSource
from ding_marl.model.inputs import EntityNormalizer
from tests.entity_tasks import Jobs, Network, Rows
from tests.helpers import brief

PAIR = spaces.Box(-9, 9, (2,))


def encoded(space, value, room=3):
    spec = EnvSpec.from_spaces({"a": space}, {"a": spaces.Discrete(2)}, max_entities=room)
    return spec.encode({"a": value}, None)[0][0][0][0, 0].tolist()


def spec_of(env_fn, **options):
    source = EnvSource(EnvOptions.parse(options), env_fn)
    source.close()
    return source.spec


@pytest.mark.parametrize(
    ("space", "value", "expected"),
    [
        (spaces.Sequence(PAIR), (np.array([1, 2]), np.array([3, 4])), [1, 1, 2, 1, 3, 4, 0, 0, 0]),
        (spaces.Sequence(PAIR, stack=True), np.array([[1, 2], [3, 4]]), [1, 1, 2, 1, 3, 4, 0, 0, 0]),
        (spaces.Sequence(PAIR), (), [0] * 9),
        (spaces.Sequence(PAIR, stack=True), np.zeros((0, 2)), [0] * 9),
        (spaces.Sequence(spaces.Discrete(2, start=5)), [6, 5], [1, 0, 1, 1, 1, 0, 0, 0, 0]),
        (
            spaces.Sequence(spaces.Tuple([spaces.Discrete(2), PAIR]), stack=True),
            (np.array([1]), np.array([[7, 8]])),
            [1, 0, 1, 7, 8, *[0] * 10],
        ),
    ],
)
def test_a_sequence_is_stored_as_flagged_rows(space, value, expected):
    assert encoded(space, value) == expected


def test_a_graph_is_stored_as_its_nodes_and_then_its_edges():
    graph = GraphInstance(np.array([[1, 2], [3, 4]]), np.array([1]), np.array([[1, 0]]))
    assert encoded(spaces.Graph(PAIR, spaces.Discrete(2)), graph, 2) == [
        *[1, 1, 2, 1, 3, 4],
        *[1, 0, 1, 1, 0],
        *[0] * 35,
    ]
    assert encoded(spaces.Graph(PAIR, None), graph._replace(edges=None, edge_links=None), 2)[6:] == [0] * 24


@pytest.mark.parametrize(
    ("space", "value", "words"),
    [
        (
            spaces.Sequence(PAIR),
            np.zeros((4, 2)),
            "has 4 entities, and there is room for 3.*max_entities to 4",
        ),
        (
            spaces.Sequence(PAIR),
            [np.zeros(3)],
            r"observation\[0\] has shape \(3,\), but its space has \(2,\)",
        ),
        (spaces.Sequence(PAIR), 5, "is not a sequence"),
        (spaces.Graph(PAIR, None), (np.zeros((2, 2)), None, [[0, 1]] * 13), "13 edges.*max_entities to 4"),
        (spaces.Graph(PAIR, None), (np.zeros((2, 2)), None, [[0, 2]]), "places among its 2 nodes"),
        (
            spaces.Graph(PAIR, PAIR),
            (np.zeros((2, 2)), np.zeros((2, 2)), [[0, 1]]),
            "2 edges, but 1 edge_links",
        ),
        (spaces.Graph(PAIR, None), np.zeros(2), "is not a graph"),
    ],
)
def test_a_value_that_does_not_fit_is_never_cut(space, value, words):
    with pytest.raises(ValueError, match=words):
        encoded(space, value)


def test_a_set_that_outgrows_its_room_stops_the_run(tmp_path):
    values = brief("mappo", {"env.max_entities": 4, "plan": False})
    with pytest.raises((EnvError, ConfigError), match="5 entities, and there is room for 4"):
        serial_pipeline(values, env_fn=Jobs, max_env_step=500, out_dir=tmp_path)


def test_sets_in_sets_are_refused():
    with pytest.raises(ConfigError, match="Give each member a fixed size"):
        encoded(spaces.Sequence(spaces.Sequence(PAIR)), ())


def test_the_rows_of_a_table_need_only_their_presence_column():
    (found,) = spec_of(Rows, entities={"rows": {"present": 0, "start": 5}}).groups[0].entities
    assert found == {"name": "rows", "count": 3, "blocks": [[5, 5]], "present": 0, "absent": 0}


@pytest.mark.parametrize(
    ("entities", "words"),
    [
        ({"rows": {"count": 5}}, r"Box\(4x5\): 5x5 from 0 ends at 25, past the 20 numbers"),
        ({"rows": {"width": 3}}, r"Box\(4x5\): 7x3 from 0 ends at 21"),
        ({"rows": {"present": 5}}, "its rows are 4x5, with no column 5"),
        ({"rows": {"key": "cars"}}, "no entry 'cars'"),
        ({"rows": {"count": 2}, "more": {"start": 5}}, "overlaps 'rows' at 5"),
        ({"rows": {"count": 1}, "more": {"extends": "rows", "count": 2}}, "2 entities, and 'rows' has 1"),
        ({"rows": {"extends": "cars"}}, "Declare that set before it"),
        ({"rows": {"actions": 0}}, r"needs actions 0 to 3, but the action space is Discrete\(3\)"),
        ({"rows": {"agents": "red_*"}}, "matches none of"),
        ({"rows": {"state": True}}, "none is read"),
        ({"rows": {"absent": -1}}, "'absent' is set but unused"),
        ({"rows": {"widht": 5}}, "entities.rows.widht"),
    ],
)
def test_a_declaration_that_does_not_fit_is_refused(entities, words):
    with pytest.raises(ConfigError, match=words):
        spec_of(Rows, entities=entities)


def test_entities_share_their_sets_statistics_and_padding_has_no_part_in_them():
    group = spec_of(lambda: Rows(3), entities={"rows": {"start": 5, "present": 0}}).groups[0]
    normalize = EntityNormalizer(group.observation.parts, group.entities, True)
    vectors = torch.zeros(2, 3, 5)
    vectors[:, 0, 0] = torch.tensor([10.0, 20.0])
    vectors[:, 1:, 0], vectors[:, 1:, 1] = torch.tensor([[1, 0], [1, 1]]), torch.tensor([[1, 999], [4, 7]])
    normalize.update([vectors.flatten(1)], torch.ones(2, dtype=torch.bool))
    size = 3 / 6**0.5  # 1, 4 and 7 have a mean of 4 and a variance of 6
    expected = [
        [0, -size, 0, 0, 0, 1, *[0] * 6, -1, 0, 0, 0, 0, np.log(2)],
        [0, 0, 0, 0, 0, 1, 0, size, 0, 0, 0, 1, 1, 0, 0, 0, 0, np.log(3)],
    ]
    np.testing.assert_allclose(normalize([vectors.flatten(1)])[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("env_id", "kwargs", "seen", "state"),
    [
        ("mpe/simple_spread", {"N": 4}, ["landmarks 4x2, others 3x4"], None),
        ("mpe/simple_spread", {"N": 1}, ["landmarks 1x2, others 0x4"], None),
        (
            "mpe/simple_tag",
            {},
            [
                "obstacles 2x2, predators_of_predator 2x2, prey_of_predator 1x4",
                "obstacles 2x2, predators_of_prey 3x2, prey_of_prey 0x4",
            ],
            None,
        ),
        (
            "smax/5m_vs_6m",
            {},
            ["allies up to 4x13, enemies up to 6x13 (picked by actions from 5)"],
            "units up to 11x12",
        ),
        (
            "lbf/8x8-3p-2f",
            {},
            ["food up to 2x3, players up to 2x3"],
            "all_food up to 2x3, all_players up to 3x3",
        ),
    ],
)
def test_the_zoo_declares_its_sets(env_id, kwargs, seen, state):
    summary = spec_of(None, env_id=env_id, kwargs=kwargs).summary()
    assert [words for label, words in summary if label == "entities"] == seen
    assert state in (None, dict(summary)["state"])


def test_a_named_policy_leaves_an_environments_own_sets_alone(tmp_path):
    values = brief("mappo", {"env.env_id": "smax/3m", "plan": True})
    policy = serial_pipeline(values, max_env_step=64, out_dir=tmp_path)
    assert "entities" not in str(policy.spec.description)
    assert not any("sets" in name for name in policy.modules.state_dict())


@pytest.mark.parametrize("task", ["Jobs", "Network"])
def test_sequences_and_graphs_come_through_from_another_interpreter(task):
    values = {"env": {"env_id": f"{sys.modules[Network.__module__].__file__}:{task}"}}
    there = EnvOnly.parse(values | {"env_manager": {"python": sys.executable}}).env
    source = EnvSource(there)
    source.close()
    assert source.spec.description == spec_of(None, **values["env"]).description
    assert evaluate("random", values["env"]["env_id"], 3).lengths == [2] * 3
