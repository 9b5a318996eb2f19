"""Other libraries' batched environments, as BatchedEnvs. None of those libraries is imported to find one."""

from typing import Any

from ding_marl.envs.natives.jaxmarl_api import JaxMarlEnvs
from ding_marl.envs.natives.vector_api import VectorEnvs
from ding_marl.envs.natives.vmas_api import VmasEnvs

Native = type[JaxMarlEnvs] | type[VectorEnvs] | type[VmasEnvs]


def detect(env: Any) -> Native | None:
    kinds: tuple[Native, ...] = (VmasEnvs, VectorEnvs, JaxMarlEnvs)
    return next((kind for kind in kinds if kind.fits(env)), None)
