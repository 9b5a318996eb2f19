"""One step of a team as an ONNX graph, and the check that the graph computes what the team does."""

import contextlib
import copy
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_marl.data import Observed, tree
from ding_marl.deploy.export_template import name_inputs, nothing_given, open_session, run_graph
from ding_marl.errors import ConfigError
from ding_marl.exploration import Exploration
from ding_marl.policy.acting import ActingNetwork, to_device
from ding_marl.rl import greedy

OPSET = 18
_TOLERANCE = 1e-3  # of an array's largest value, or of 1; float32 rounding is about a thousandth of this
_TRACED_BATCH = 2  # PyTorch would take a size of 1 for a constant
_CHECKED_BATCHES, _CHECKED_STEPS = (1, 7), 8
_ADVICE = (
    "A model of your own must use only tensor operations that ONNX has, draw no random numbers, keep no "
    "state outside `hidden`, and not branch on its inputs' values or batch size."
)


class Step(nn.Module):
    """Takes the arrays of `input_names`, in that order, and gives those of `output_names`."""

    def __init__(self, acting: ActingNetwork, input_names: list[str]) -> None:
        super().__init__()
        self.acting, self.input_names = acting, input_names
        groups = range(len(acting.spec.groups))
        self.output_names = [f"{kind}_{number}" for kind in ("action", "output") for number in groups]
        if acting.memory_size:
            self.output_names.append("next_memory")

    def forward(self, arrays: list[Tensor]) -> list[Tensor]:
        named, groups = dict(zip(self.input_names, arrays)), self.acting.spec.groups
        acts = named["acts"]
        empty = torch.zeros(*acts.shape, 0)  # for a vector or a memory that this team does not have
        obs = [
            [
                named.get(f"obs_{number}", empty[:, group.span]),
                *(named[f"image_{number}_{index}"] for index in range(len(group.observation.parts) - 1)),
            ]
            for number, group in enumerate(groups)
        ]

        def choose(number: int, members: slice, output: Tensor) -> Tensor:
            group, mask = groups[number], tree.index(named.get(f"mask_{number}"), (slice(None), members))
            best = greedy(output, mask, group.action.branches)
            if "given" not in named:
                return best
            given = named["given"][:, group.span][:, members, None]
            return torch.where(given, named[f"given_action_{number}"][:, members], best)

        outputs, actions, memory = self.acting.decide(obs, acts, named.get("memory", empty), choose)
        return [*actions, *outputs, memory] if self.acting.memory_size else [*actions, *outputs]


def make_graph(acting: ActingNetwork, metadata: dict[str, str]) -> bytes:
    """The contents of an .onnx file, weights included."""
    blank = acting.spec.allocate(_TRACED_BATCH)
    inputs = name_inputs(blank.obs, blank.mask, blank.acts, _blank_memory(acting, _TRACED_BATCH))
    if acting.autoregressive:
        inputs |= nothing_given(acting.spec, _TRACED_BATCH)
    step = Step(copy.deepcopy(acting), list(inputs)).eval()
    batch = torch.export.Dim("batch")
    try:
        with _quietly():
            program: Any = torch.onnx.export(
                step,
                ([torch.from_numpy(array) for array in inputs.values()],),
                input_names=step.input_names,
                output_names=step.output_names,
                dynamic_shapes=([{0: batch} for _ in inputs],),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        raise ConfigError(
            f"PyTorch could not turn this model into ONNX: {_gist(error)}\n{_ADVICE}"
        ) from error
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with the paths of the exporting machine
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    return model.SerializeToString()


def check_graph(path: Path, acting: ActingNetwork) -> float:
    """Play random inputs through the graph at `path` and through `acting`; give the largest relative gap."""
    rng, largest = np.random.default_rng(0), 0.0
    with _as_runtime_failure():
        session = open_session(path)
    for batch in _CHECKED_BATCHES:
        memory = _blank_memory(acting, batch)
        for _ in range(_CHECKED_STEPS):
            seen = _random_inputs(acting, batch, rng)
            inputs = name_inputs(seen.obs, seen.mask, seen.acts, memory)
            if acting.autoregressive:
                inputs |= nothing_given(acting.spec, batch)
            with _as_runtime_failure():
                results = run_graph(session, inputs)
            expected = _expected(acting, seen, memory, results, rng)
            largest = max(largest, *(_gap(name, results[name], expected[name]) for name in results))
            memory = expected["next_memory"]
    return largest


@torch.no_grad()
def _expected(
    acting: ActingNetwork,
    seen: Observed,
    memory: np.ndarray,
    results: dict[str, np.ndarray],
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """What the library computes for one step, under the graph's names."""
    # Chosen from the graph's own scores, since rounding may break a near tie either way.
    chosen = [
        torch.from_numpy(Exploration().choose(results[f"output_{number}"], mask, group.action, rng, 0))
        for number, (group, mask) in enumerate(zip(acting.spec.groups, seen.mask))
    ]
    obs, acts, before = to_device((seen.obs, seen.acts, memory), torch.device("cpu"))
    outputs, actions, after = acting.decide(
        obs, acts, before, lambda number, members, _: chosen[number][:, members]
    )
    expected = {"next_memory": after.numpy()}
    for number, (action, output) in enumerate(zip(actions, outputs)):
        expected |= {f"action_{number}": action.numpy(), f"output_{number}": output.numpy()}
    return expected


def _gap(name: str, result: np.ndarray, expected: np.ndarray) -> float:
    if not np.isfinite(expected).all():
        raise ConfigError(
            f"The team's {name} is not finite, so its training has diverged. Export an earlier team "
            "(--which best), or train again with a lower learning rate."
        )
    gap = np.inf
    if result.shape == expected.shape:
        gap = float(np.abs(result - expected).max() / max(np.abs(expected).max(), 1))
    if not gap <= (_TOLERANCE if expected.dtype.kind == "f" else 0):
        raise ConfigError(f"The graph's {name} differs from the team's, by {gap:.2g} of its size.\n{_ADVICE}")
    return gap


def _random_inputs(acting: ActingNetwork, batch: int, rng: np.random.Generator) -> Observed:
    """Observations spread like those of training, and random masks and turns."""
    seen = acting.spec.allocate(batch)
    normalizers: Any = acting.normalizers
    for group, normalizer, parts, mask in zip(acting.spec.groups, normalizers, seen.obs, seen.mask):
        own = [np.zeros((*parts[0].shape[:2], normalizer.features)), *parts[1:]]
        for standardizer, part in zip(normalizer.parts, own):
            values = _spread_like(standardizer, part.shape, rng)
            part[:] = values.clip(0, 255) if part.dtype == np.uint8 else values
        if group.entities:
            _fill_sets(parts[0], normalizer, rng)
        parts[0][..., np.r_[(*normalizer.own, slice(0, 0))] if group.entities else slice(None)] = own[0]
        if mask is not None:
            mask[:] = rng.random(mask.shape) < 0.7
            mask[~group.action.has_choice(mask)] = True
    seen.acts[:] = rng.random(seen.acts.shape) < 0.7
    return seen


def _spread_like(standardizer: Any, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    return standardizer.shift.numpy() + rng.standard_normal(shape) / standardizer.scale.numpy()


def _fill_sets(vector: np.ndarray, normalizer: Any, rng: np.random.Generator) -> None:
    """Any set that can be is partly empty, and edges join nodes that are there."""
    in_use = {}
    for found, standardizer in zip(normalizer.entities, normalizer.sets):
        leading = (*vector.shape[:2], found["count"])
        rows = _spread_like(standardizer, (*leading, len(standardizer.shift)), rng)
        in_use[found["name"]] = count = rng.integers(1, max(found["count"], 1) + 1, (*leading[:2], 1))
        if "joins" in found:
            rows = np.concatenate(
                [rows, rng.integers(in_use[found["joins"]][..., None], size=(*leading, 2))], -1
            )
        if "present" in found:
            rows[np.arange(found["count"]) >= count, found["present"]] = found["absent"]
        for start, width in found["blocks"]:
            vector[..., start : start + found["count"] * width] = rows[..., :width].reshape(*leading[:2], -1)
            rows = rows[..., width:]


def _blank_memory(acting: ActingNetwork, batch: int) -> np.ndarray:
    return np.zeros((batch, acting.spec.agent_num, acting.memory_size), np.float32)


def _gist(error: BaseException) -> str:
    """The first line of the first cause: the exporter's own message runs to pages."""
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0][:300]


@contextlib.contextmanager
def _as_runtime_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions have no narrower base
        raise ConfigError(f"ONNX Runtime could not run the graph: {_gist(error)}\n{_ADVICE}") from error


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns about its own internals. `check_graph` finds out whether anything is amiss."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels):
            logger.setLevel(level)
