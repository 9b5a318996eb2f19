"""Fused CPU paths. Each stands behind an ordinary module, whose plain PyTorch code is its definition.

Importing this package loads numba, so only a policy that is about to learn does.
"""

from ding_marl.model.kernels.attach import fuse

__all__ = ["fuse"]
