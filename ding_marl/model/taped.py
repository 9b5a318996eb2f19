"""When a function is taped, and when its tape is played."""

import collections
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ding_marl.data import tree
from ding_marl.errors import notice
from ding_marl.model.tape import Diverged

Result = TypeVar("Result")
_CALLS_TO_TAPE = 4  # for shapes and branches that come less often, taping costs more than it saves
_MOST_BYTES, _MOST_TAPES = 2**25, 8  # of one function; large tensors gain nothing
_FIRST_AUDIT, _LONGEST_BETWEEN_AUDITS = 64, 4096


class _Tape(NamedTuple):
    inputs: list[Tensor]
    copied: list[Any]  # for each input: a weak reference to the tensor last copied into it, and its version
    steps: list[Callable[[], object]]
    result: Any
    nbytes: int


class Taped(Generic[Result]):
    """Calls `function` with records of tensors, or plays a tape of it. The result carries no gradient.

    Beside its arguments it may use the tensors of `modules`. Now and then it is taped anew, and if that
    differs, it has depended on a value in Python, and no tape is played again.
    """

    def __init__(
        self, function: Callable[..., Result], modules: nn.Module, rng: np.random.Generator, tells: bool
    ) -> None:
        """`tells` is whether to say so if `function` can never be taped."""
        self.function, self._rng, self._tells = function, rng, tells
        self._state = [*modules.parameters(), *modules.buffers()]
        self._addresses: list[int] = []
        self._tapes: dict[Hashable, list[_Tape]] = {}
        self._scripts: dict[Hashable, list[list[str]]] = {}  # of every branch taped so far
        self._workspaces: dict[int, np.ndarray] = {}  # in the order that a call asks for them
        self._misses: collections.Counter[Hashable] = collections.Counter()
        self._is_full, self._next_audit = False, _FIRST_AUDIT
        self.plays = 0
        self.obstacle: str | None = None

    def __call__(self, *arguments: Any) -> Result:
        if self.obstacle is not None:
            return self.function(*arguments)
        if (addresses := [each.data_ptr() for each in self._state]) != self._addresses:
            self._addresses, self._tapes, self._scripts = addresses, {}, {}
        tensors: list[Tensor] = []
        key = _describe(arguments, tensors)
        if key in self._tapes and self.plays >= self._next_audit:
            self._next_audit = self.plays + min(3 * self.plays, _LONGEST_BETWEEN_AUDITS)
            del self._tapes[key]  # first, so that the new tape takes the old one's memory
            return self._record(arguments, key)
        for tape in self._tapes.get(key, ()):
            if _play(tape, tensors):
                self.plays += 1
                return _copied(tape.result)
        if self._is_full:
            return self.function(*arguments)
        self._misses[key] += 1
        return (
            self._record(arguments, key)
            if self._misses[key] % _CALLS_TO_TAPE == 0
            else self.function(*arguments)
        )

    def _record(self, arguments: Any, key: Hashable) -> Result:
        own = tree.map_arrays(lambda x: _with_same_layout(x) if isinstance(x, Tensor) else x, arguments)
        inputs: list[Tensor] = []
        _describe(own, inputs)
        try:
            from ding_marl.model.tape_recorder import Recorder
        except ImportError as error:
            self._tells = True
            self._give_up(f"PyTorch {torch.__version__} has changed ({error})")
            return self.function(*arguments)
        recorder = Recorder(inputs, self._state, self._rng, self._workspaces)
        with recorder.recording():
            result = tree.map_arrays(
                lambda x: x.detach() if isinstance(x, Tensor) else x, self.function(*own)
            )
        if recorder.obstacle is not None:
            self._give_up(recorder.obstacle)
        elif not self._agrees(key, recorder.script):
            self._tells = True
            self._give_up("it depends on a value in Python, and has used an old one until now")
        else:
            copied = [(None, 0)] * len(inputs)
            self._keep(
                key, _Tape(list(map(_unrepeated, inputs)), copied, recorder.steps(), result, recorder.nbytes)
            )
        return _copied(result)

    def _agrees(self, key: Hashable, script: list[str]) -> bool:
        """Whether `script` parts from each earlier one at a branch, if at all."""
        earlier = self._scripts.setdefault(key, [])
        partings = [next((pair for pair in zip(old, script) if pair[0] != pair[1]), ()) for old in earlier]
        if script not in earlier:
            earlier.append(script)
        return all(line.startswith("branch") for parting in partings for line in parting)

    def _keep(self, key: Hashable, tape: _Tape) -> None:
        held = [each.nbytes for tapes in self._tapes.values() for each in tapes]
        self._is_full = sum(held) + tape.nbytes > _MOST_BYTES or len(held) == _MOST_TAPES
        if not self._is_full:
            self._tapes.setdefault(key, []).append(tape)
        elif not held:
            self._workspaces = {}

    def _give_up(self, obstacle: str) -> None:
        self.obstacle, self._tapes, self._workspaces = obstacle, {}, {}
        if self._tells:
            notice(f"The update cannot be played from a tape, so it is slower: {obstacle}.")


def _describe(record: Any, tensors: list[Tensor]) -> Hashable:
    """All of `record` but its tensors' values. Appends those tensors to `tensors`."""
    if isinstance(record, Tensor):
        tensors.append(record)
        return record.shape, record.stride(), record.dtype
    if isinstance(record, dict):
        return tuple((name, _describe(each, tensors)) for name, each in record.items())
    return (
        tuple([_describe(each, tensors) for each in record]) if isinstance(record, list | tuple) else record
    )


def _with_same_layout(tensor: Tensor) -> Tensor:
    """A copy. The order in which a sum is taken follows the strides."""
    copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
    _unrepeated(copy).copy_(_unrepeated(tensor))
    return copy


def _unrepeated(tensor: Tensor) -> Tensor:
    strides = tensor.stride()
    return tensor[tuple(slice(None if step else 1) for step in strides)] if 0 in strides else tensor


def _play(tape: _Tape, tensors: list[Tensor]) -> bool:
    with torch.inference_mode(), np.errstate(all="ignore"):
        for place, (own, given) in enumerate(zip(tape.inputs, tensors)):
            last, version = tape.copied[place]
            if (
                last is None or last() is not given or version != given._version
            ):  # as in each epoch but the first
                own.copy_(given if given.shape == own.shape else _unrepeated(given))
                tape.copied[place] = weakref.ref(given), given._version
        try:
            for step in tape.steps:
                step()
        except Diverged:
            return False
    return True


def _copied(result: Any) -> Any:
    return tree.map_arrays(lambda x: x.clone() if isinstance(x, Tensor) else x, result)
