"""Loading our compiled functions from numba's cache without starting its compiler.

Before any load, numba imports all that it can compile, and SciPy with it. That is about 30 MiB, which
functions of plain numbers and arrays do not need. Users' functions may, so they are loaded in the usual way.
"""

from typing import Any

import numba
from numba.core import caching, runtime

_OURS = ("ding_marl", "dizoo")
# This overrides private parts of numba, and a missing symbol ends the process. Test before raising it.
_LATEST_TESTED = (0, 68)


def load_lightly(dispatcher: Any) -> None:
    is_cached = hasattr(dispatcher, "_cache")  # with NUMBA_DISABLE_JIT, it is the plain function
    is_ours = dispatcher.__module__.partition(".")[0] in _OURS
    if is_cached and is_ours and numba.version_info.short <= _LATEST_TESTED:
        dispatcher._cache = _LightCache(dispatcher.py_func)


class _LightCache(caching.FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        runtime.rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)
        return None  # the guard has swallowed an error
