"""Fused CPU paths. Each stands behind an ordinary module, whose plain PyTorch code is its definition.

Importing this package loads numba, so only the Backend does, for a policy that is about to learn.
"""

from ding_marl.model.kernels.attach import fuse

__all__ = ["fuse"]
