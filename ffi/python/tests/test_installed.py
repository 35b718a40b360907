"""What an installation brings: the examples, the command, the provider and the types."""

import os
import subprocess
import sys
from pathlib import Path

from rig import COMMAND, ROOT, needs

import nearwire

EXAMPLES = ROOT / "examples/python"


def test_the_embedding_store_serves_many_clients(children):
    output, errors = children.command([sys.executable, EXAMPLES / "embedding_store.py"]).finish()
    assert output.count("closed its endpoint in order") == 8 and "8 clients made 25600 updates" in output and not errors


def test_the_graph_partition_is_shared_on_a_small_dev_shm(children):
    needs(os.geteuid() == 0, "root, to mount a /dev/shm")
    container = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs -o size=64m tmpfs /dev/shm; exec "$@"', "-"]
    ranks = [COMMAND, "run", "-n", "4", sys.executable, EXAMPLES / "graph_partition.py"]
    assert children.command(container + ranks).finish()[0].count("128 MB mapped; all ranks sampled 256000 edges") == 4


def test_the_coordinator_tells_a_finished_collaborator_from_a_killed_one(children):
    output, _ = children.command([sys.executable, EXAMPLES / "federated.py"]).finish()
    lost, *rest = output.splitlines()
    assert lost.startswith("phone was lost")
    assert rest == ["clinic has finished", "hospital has finished", "the model has had 5 rounds"]


def test_ranks_swap_large_objects(children):
    output, _ = children.command([COMMAND, "run", "-n", "2", sys.executable, EXAMPLES / "swap_objects.py"]).finish()
    assert "rank 0 got 320 MB from rank 1" in output and "rank 1 got 320 MB from rank 0" in output


def test_the_doctor_runs(children):
    assert "shm" in children.command([COMMAND, "doctor"]).finish()[0]
    assert children.command([COMMAND, "--version"]).finish()[0] == f"nearwire {nearwire.__version__}\n"


def test_the_package_needs_no_other(children):
    code = """
        endpoint = nearwire.Endpoint()
        endpoint.send_object(endpoint.connect(endpoint.address), 1), endpoint.recv_object()
        say({name.partition(".")[0] for name in sys.modules} & {"numpy", "torch"})
        import importlib.metadata
        say(importlib.metadata.requires("nearwire"))
        """
    assert children.python(code).finish()[0] == "set()\nNone\n"


def test_mpi4py_runs_on_the_provider_that_came_with_it(children):
    mpich = Path(os.environ.get("NEARWIRE_PEERS") or Path.home() / ".cache/nearwire-peers") / "mpich5/bin"
    needs(mpich.exists(), "MPICH, from benches/yardstick/install-peers")
    settings = subprocess.check_output([COMMAND, "env", "mpich"], text=True, timeout=60)
    assert f"FI_PROVIDER_PATH={sys.prefix}/lib/libfabric;" in settings
    code = "from mpi4py import MPI; print(MPI.COMM_WORLD.allreduce(21))"
    script = f"ip link set lo up; {settings} {mpich}/mpiexec -n 2 {mpich}/python -c '{code}'"
    output, log = children.command(["unshare", "--net", "sh", "-ec", script], NEARWIRE_LOG="info").finish()
    assert output.count("42") == 2 and "shm" in log


def test_everything_public_has_a_docstring_and_a_repr():
    import nearwire.aio

    classes = [getattr(module, name) for module in (nearwire, nearwire.aio) for name in module.__all__]
    for kind in (it for it in classes if isinstance(it, type) and not issubclass(it, Exception | dict)):
        members = [getattr(kind, name) for name in dir(kind) if not name.startswith("_")]
        assert kind.__doc__ and kind.__repr__ is not object.__repr__ and all(it.__doc__ for it in members), kind
