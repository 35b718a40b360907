import importlib.util
import os

import pytest
from rig import Children, connected, needs

import nearwire

for name in [name for name in os.environ if name.startswith("NEARWIRE_") and "_TEST_" not in name]:
    if name != "NEARWIRE_PEERS":
        del os.environ[name]
os.environ["NEARWIRE_INTERFACES"] = "lo"


@pytest.fixture(params=["shm", "tcp"])
def route(request):
    return request.param


@pytest.fixture
def pair(route):
    """Two endpoints, and what each calls the other."""
    with nearwire.Endpoint(routes=route) as a, nearwire.Endpoint(routes=route) as b:
        yield a, b, *connected(a, b, route)


@pytest.fixture
def alone():
    """An endpoint, and itself as a peer."""
    with nearwire.Endpoint() as endpoint:
        yield endpoint, endpoint.connect(endpoint.address)


@pytest.fixture
def children():
    with Children() as children:
        yield children


@pytest.fixture
def torch():
    needs(importlib.util.find_spec("torch"), "PyTorch")
    return importlib.import_module("torch")
