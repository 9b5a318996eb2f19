"""Two CUDA devices that are really the CPU, and that refuse what real ones would.

They find tensors on the wrong device, count the waits for a GPU, and have cuDNN's limits. They say nothing
of speed, memory or rounding. PyTorch's `meta` device cannot stand in, since it holds no values.
"""

import contextlib
import weakref
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

_READS = {"item", "tolist", "nonzero", "__bool__", "__float__", "__int__", "__index__"}
_DRAWS = {"rand", "randn", "randint", "randperm"}
_BOOKKEEPING = {"__set__", "untyped_storage", "device", "_parse_to", "_has_compatible_shallow_copy_type"}
_NO_CPU_SCALARS = {"cat", "stack", "_fused_adam_"}


def _tensors(value):
    if isinstance(value, list | tuple | dict):
        members = value.values() if isinstance(value, dict) else value
        return [tensor for member in members for tensor in _tensors(member)]
    return [value] if isinstance(value, torch.Tensor) else []


def _is_a_view(index):
    return all(
        each is ... or isinstance(each, slice | int) for each in (index if type(index) is tuple else [index])
    )


class PretendGPUs(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.current, self.waits = 0, 0
        self.generators = [torch.Generator(), torch.Generator()]
        for generator in self.generators:
            generator.seed()
        self._homes = weakref.WeakKeyDictionary()  # by storage, so that views agree; the CPU's are absent

    @contextlib.contextmanager
    def installed(self):
        cuda = {
            "is_available": lambda: True,
            "device_count": lambda: len(self.generators),
            "device": lambda device: mock.patch.object(self, "current", self._index(device)),
            "manual_seed": lambda seed: self.generators[self.current].manual_seed(seed),
            "get_rng_state": lambda device: self.generators[self._index(device)].get_state(),
            "set_rng_state": lambda state, device: self.generators[self._index(device)].set_state(state),
        }
        with mock.patch.multiple(torch.cuda, **cuda), mock.patch("torch.nn.RNNBase.flatten_parameters"), self:
            yield self

    def __torch_function__(self, function, _, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._property(function, args[0])
        if name in _BOOKKEEPING:
            return function(*args, **kwargs)
        if name == "__deepcopy__":
            return self._put(function(*args, **kwargs), self._home(args[0]))
        if name in ("to", "cpu", "cuda"):
            return self._move(name, args[0], [*args[1:], *kwargs.values()])
        if kwargs.get("device") is not None:
            home, kwargs["device"] = self._index(kwargs["device"]), "cpu"
            if home is not None and name in _DRAWS:
                kwargs["generator"] = self.generators[home]
            made = function(*args, **kwargs)
            return self._put(made.clone() if name == "as_tensor" else made, home)
        tensors = _tensors((args, kwargs))
        homes = {self._home(tensor) for tensor in tensors} - {None}
        if not homes or name == "copy_" or (name == "__setitem__" and _is_a_view(args[1])):
            self.waits += len({self._home(tensor) for tensor in tensors}) > 1
            return function(*args, **kwargs)
        self._check(name, args, kwargs, tensors, homes)
        result = self._put(function(*args, **kwargs), homes.pop())
        if name in ("gru", "lstm") and torch.backends.cudnn.enabled and result[0].requires_grad:
            training = args[6]
            result[0].register_hook(lambda _: _refuse_as_cudnn(training))
        return result

    def _check(self, name, args, kwargs, tensors, homes):
        if name in ("numpy", "__array__") or kwargs.get("generator") is not None:
            raise TypeError(f"{name}: a GPU's tensor meets NumPy, or a generator of the CPU")
        indices = _tensors(args[1]) if name in ("__getitem__", "__setitem__") else []
        self.waits += name in _READS or any(index.dtype == torch.bool for index in indices)
        # Indices and scalars may come from the CPU, but nothing there can be written to.
        in_place = name == "__setitem__" or (name.endswith("_") and not name.startswith("_"))
        strays = [
            each
            for each in tensors
            if self._home(each) is None
            and not any(each is index for index in indices)
            and (each.ndim or name in _NO_CPU_SCALARS or (in_place and each is tensors[0]))
        ]
        if strays or len(homes) > 1:
            raise RuntimeError(f"{name}: Expected all tensors to be on the same device")

    def _property(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name in ("device", "is_cuda", "is_cpu") and (home := self._home(tensor)) is not None:
            return torch.device("cuda", home) if name == "device" else name == "is_cuda"
        return getter(tensor)

    def _move(self, name, tensor, targets):
        before, dtype = self._home(tensor), tensor.dtype
        home = {"cpu": None, "cuda": self.current, "to": before}[name]
        for target in targets:
            if isinstance(target, torch.Tensor):
                home, dtype = self._home(target), target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, str | torch.device):
                home = self._index(target)
        self.waits += home != before
        return self._put(tensor.to(dtype, copy=home != before), home)

    def _index(self, device):
        device = torch.device(device)
        return None if device.type == "cpu" else self.current if device.index is None else device.index

    def _home(self, tensor):
        return self._homes.get(tensor.untyped_storage())

    def _put(self, result, home):
        if home is not None:
            self._homes.update({tensor.untyped_storage(): home for tensor in _tensors(result)})
        return result


def _refuse_as_cudnn(training):
    if not training:
        raise RuntimeError("cuDNN's RNNs have gradients only in training mode")
    if torch.is_grad_enabled():
        raise NotImplementedError("cuDNN's RNNs have no second derivative")
