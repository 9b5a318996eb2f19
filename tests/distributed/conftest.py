import secrets

import pytest

from ding_marl.distributed.cluster import connected

TOKEN = secrets.token_hex()  # one for the process, since Ray reads it once


@pytest.fixture(scope="module", autouse=True)
def _no_outside_cluster():
    """Tests reach only instances that they start, and neither read nor write a token in the home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setenv("RAY_AUTH_TOKEN", TOKEN)
        patch.setenv("RAY_ENABLE_AUTO_CONNECT", "0")
        yield


@pytest.fixture(scope="module")
def instance(_no_outside_cluster):
    """A private instance of two CPUs, which every run of the module finds initialised."""
    with connected(None, 2):
        yield
