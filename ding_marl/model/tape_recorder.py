"""Making a tape, by watching one call from below autograd."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ding_marl.data import tree
from ding_marl.model.tape import Diverged, recorder
from ding_marl.model.tape_steps import Step, step_for, step_in_place

_ONE_AT_A_TIME = threading.RLock()  # entering a mode sets flags of the whole process
_UNSEEN_READS = ("numpy", "tolist", "__array__", "data_ptr")  # of a tensor's memory, with no operation


class _Entry(NamedTuple):
    step: Step
    reads: frozenset[int] | None = None  # addresses; None for a step that must always run
    fills: frozenset[int] = frozenset()


class Recorder(TorchDispatchMode):
    """`obstacle` says why the call cannot be played again, if it cannot. The call is never disturbed."""

    def __init__(
        self,
        inputs: Iterable[Tensor],
        state: Iterable[Tensor],
        rng: np.random.Generator,
        workspaces: dict[int, np.ndarray],
    ) -> None:
        super().__init__()
        self._workspaces, self._turns = workspaces, itertools.count()
        self._entries: list[_Entry] = []
        self._overwritten: set[int] = set()
        self.script: list[str] = []  # the operations with their numbers, for comparing tapes
        self.obstacle: str | None = None
        self._inputs = {_address(each) for each in inputs if each.numel()}
        self._lasting = self._inputs | set(map(_address, state))
        self._made: dict[int, Tensor] = {}  # held, so that no address is used twice
        self._rng, self._drawn = rng, rng.bit_generator.state
        self._paused = self._has_changed_state = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or else PyTorch takes seconds to import its compiler

    @property
    def nbytes(self) -> int:
        return sum(each.untyped_storage().nbytes() for each in self._made.values())

    def steps(self) -> list[Step]:
        """All but those that would only write the same constants again."""
        constant: set[int] = set()
        needed = []
        for step, reads, fills in self._entries:
            if reads is not None and reads <= constant and self._overwritten.isdisjoint(fills):
                constant |= fills
            else:
                needed.append(step)
        return needed

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        token = recorder.set(self)
        try:
            with _ONE_AT_A_TIME, _ReadWatch(self.note_read), self:
                yield
        finally:
            recorder.reset(token)
        self._check_rng()

    def add_job(self, job: Step, changes_state: bool) -> None:
        self._check_rng()
        with self._pause():
            job()
        self._drawn = self._rng.bit_generator.state
        self._has_changed_state |= changes_state
        self._entries.append(_Entry(job))
        self.script.append("job")

    def adopt(self, array: np.ndarray) -> Tensor:
        with self._pause():
            return self._hold(torch.from_numpy(array))

    def lend(self, tensor: Tensor) -> np.ndarray:
        with self._pause():
            self._check_known(tensor)
            return tensor.numpy()

    def workspace(self, floats: int) -> np.ndarray:
        turn = next(self._turns)
        if turn not in self._workspaces or len(self._workspaces[turn]) < floats:
            self._workspaces[turn] = np.empty(floats, np.float32)
        return self._workspaces[turn][:floats]

    def note_read(self, name: str) -> None:
        if not self._paused:
            self._refuse(f"it reads a tensor with {name}()")

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if not self._paused and self.obstacle is None:
            try:
                with self._pause(), torch.no_grad():
                    self._note(op, args, kwargs, result)
            except Exception as error:  # this reads private parts of PyTorch, which any release may change
                self._refuse(f"taping {op} raised {type(error).__name__}: {error}")
        return result

    def _note(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        given, name = _tensors((args, kwargs)), op.overloadpacket.__name__
        for tensor in given:
            self._check_known(tensor)
        if torch.Tag.nondeterministic_seeded in op.tags:
            return self._refuse(f"it draws random numbers with {name}()")
        mutates, sources = op._schema.is_mutable, set(map(_address, given))
        outputs = _tensors(result)
        if torch.Tag.inplace_view in op.tags or (
            outputs and not mutates and sources.issuperset(map(_address, outputs))
        ):
            return None  # a view, which goes on showing the memory that the tape writes
        # Autograd may yet reshape these very objects, or hang its graph on them.
        args, kwargs = tree.map_arrays(lambda x: x.detach() if isinstance(x, Tensor) else x, (args, kwargs))
        outputs = [self._hold(each.detach()) for each in outputs]
        self.script.append(
            f"{op} {tree.map_arrays(lambda x: x.shape if isinstance(x, Tensor) else x, (args, kwargs))}"
        )
        if mutates:
            self._has_changed_state |= not self._lasting.isdisjoint(map(_address, outputs or given))
            self._overwritten.update(map(_address, outputs or given))
            if not self._overwritten.isdisjoint(self._inputs):
                self._refuse("it changes its arguments in place")
            self._entries.append(_Entry(step_in_place(op, args, kwargs)))
        elif not outputs or _has_shape_from_values(op, name, given):
            self._note_branch(op, args, kwargs, result)
        elif "empty" not in name and any(each.numel() for each in outputs):
            reads = () if name.startswith("new_") or name.endswith("_like") else sources
            step = step_for(op, args, kwargs, outputs)
            self._entries.append(_Entry(step, frozenset(reads), frozenset(map(_address, outputs))))
        return None

    def _note_branch(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        if isinstance(result, float):
            self._refuse("it reads a number out of a tensor")
        if self._has_changed_state:
            self._refuse("it branches on a tensor after it has changed some state")
        result = result.detach() if isinstance(result, Tensor) else result

        def check() -> None:
            now = args[0].item() if op is torch.ops.aten._local_scalar_dense.default else op(*args, **kwargs)
            if isinstance(result, Tensor) and now.shape == result.shape:
                result.copy_(now)
            elif isinstance(result, Tensor) or now != result:
                raise Diverged

        self._entries.append(_Entry(check))
        self.script.append(f"branch {result.shape if isinstance(result, Tensor) else result}")

    def _hold(self, tensor: Tensor) -> Tensor:
        if _address(tensor) not in self._lasting:
            self._made.setdefault(_address(tensor), tensor.detach())
        return tensor

    def _check_known(self, tensor: Tensor) -> None:
        if tensor.numel() and _address(tensor) not in self._made and _address(tensor) not in self._lasting:
            self._refuse("it uses a tensor that is neither an argument nor in one of the policy's modules")

    def _check_rng(self) -> None:
        if self._rng.bit_generator.state != self._drawn:
            self._refuse("it draws random numbers in Python")

    def _refuse(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason

    @contextlib.contextmanager
    def _pause(self) -> Iterator[None]:
        token, before, self._paused = recorder.set(None), self._paused, True
        try:
            yield
        finally:
            self._paused = before
            recorder.reset(token)


class _ReadWatch(TorchFunctionMode):
    def __init__(self, note_read: Callable[[str], None]) -> None:
        super().__init__()
        self._note_read = note_read

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(function, "__name__", "")) in _UNSEEN_READS:
            self._note_read(name)
        return function(*args, **(kwargs or {}))


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _tensors(record: Any) -> list[Tensor]:
    return [each for each in tree.arrays(record) if isinstance(each, Tensor)]


def _has_shape_from_values(op: Any, name: str, given: list[Tensor]) -> bool:
    if name == "index":
        return any(each.dtype == torch.bool for each in given[1:])
    return torch.Tag.dynamic_output_shape in op.tags
