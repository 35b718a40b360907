"""Whole jobs on the PyTorch backend, under torchrun. Each has namespaces of its own."""

import importlib.util
import json
import os
import re
import shlex
import sys
import textwrap
from pathlib import Path

import pytest
from rig import ROOT, needs
from torch_rig import needs_2_14, torch

HERE = Path(__file__).parent
TORCHRUN = f"{shlex.quote(sys.executable)} -m torch.distributed.run"
ONE_NODE = f"{TORCHRUN} --nproc-per-node 2 --master-addr 127.0.0.1"
PRELUDE = "import os, signal, torch, torch.distributed as dist\n" + "import nearwire.torch\n" * (
    torch.__version__ < "2.14"
)


@pytest.fixture
def isolated(children):
    needs(os.geteuid() == 0, "root, to make namespaces")

    def run(script):
        namespaces = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        command = [*namespaces, "sh", "-ec", f"ip link set lo up; {script}"]
        return children.command(command, OMP_NUM_THREADS=1, GLOO_SOCKET_IFNAME="lo", HF_HUB_OFFLINE=1).finish()

    return run


@pytest.fixture
def saved(tmp_path):
    def save(code):
        (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(code))
        return tmp_path / "script.py"

    return save


@needs_2_14
def test_the_example_learns_with_no_import(isolated):
    output, _ = isolated(f"{ONE_NODE} {ROOT}/examples/python/train_ddp.py")
    assert float(re.findall(r"epoch 3: ([\d.]+)% right", output)[0]) > 95


def test_the_manuals_code_runs(isolated, saved):
    (block,) = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/pytorch.md").read_text(), re.DOTALL | re.MULTILINE)
    assert isolated(f"{ONE_NODE} {saved(block)}")[0].count("tensor([2., 2.])") == 2


@pytest.mark.long
def test_a_job_restarts_after_a_rank_has_died(isolated, saved):
    script = saved("""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        dist.init_process_group("nearwire")
        attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
        if attempt == "0" and dist.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        dist.all_reduce(total := torch.tensor(21))
        os.write(1, f"attempt {attempt} gave {total}\\n".encode())
        """)
    output, errors = isolated(f"{ONE_NODE} --max-restarts 1 {script}")
    assert output == "attempt 1 gave 42\n" * 2
    assert re.search("DistNetworkError: nearwire, on rank 0: .* lacks rank 1", errors)


@pytest.mark.long
def test_a_script_may_end_with_collectives_under_way(isolated, saved):
    script = saved("""
        dist.init_process_group("nearwire")
        work = dist.broadcast(tensor := torch.full((5_000_000,), dist.get_rank() + 1), 0, async_op=True)
        work.get_future().then(lambda _: os.write(1, f"got {tensor[-1]}\\n".encode()))
        # Each waits for the other in a group of its own, for ever.
        dist.barrier([dist.new_group(), dist.new_group()][dist.get_rank()], async_op=True)
        """)
    assert isolated(f"{ONE_NODE} {script}")[0] == "got 1\n" * 2


@pytest.mark.long
def test_two_nodes_with_a_small_dev_shm_and_a_name_for_loopback(isolated, saved):
    script = saved("""
        import socket
        assert socket.gethostbyname(socket.gethostname()) == "127.0.1.1"
        assert os.statvfs("/dev/shm").f_blocks * os.statvfs("/dev/shm").f_frsize == 1 << 20
        dist.init_process_group("nearwire")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2000, 2000))
        for _ in range(3):
            model(torch.full((2000,), dist.get_rank() + 0.5)).sum().backward()
        assert (model.module.weight.grad == 6).all()
        dist.all_to_all_single(torch.empty(1_000_000), torch.ones(1_000_000))
        peers = enumerate(dist.group.WORLD.member.group.peers)
        routes = ["-" if rank == dist.get_rank() else peer.route.transport for rank, peer in peers]
        os.write(1, f"{dist.get_rank()} {' '.join(routes)}\\n".encode())
        dist.barrier()
        """)

    def node(index):
        job = f"{TORCHRUN} --nnodes 2 --nproc-per-node 2 --node-rank {index} --master-addr 10.77.0.1 {script}"
        start = f"hostname node{index}; mount -t tmpfs -o size=1m tmpfs /dev/shm; env -u NEARWIRE_INTERFACES {job}"
        return f"unshare --uts --ipc --mount sh -ec {shlex.quote(start)}"

    output, _ = isolated(f"""
        mount -t tmpfs tmpfs /run
        printf '127.0.0.1 localhost\\n127.0.1.1 node0 node1\\n' >/run/hosts
        mount --bind /run/hosts /etc/hosts
        ip netns add second
        ip link add wire type veth peer name wire netns second
        ip address add 10.77.0.1/24 dev wire && ip link set wire up
        ip -n second address add 10.77.0.2/24 dev wire && ip -n second link set wire up && ip -n second link set lo up
        ip netns exec second {node(1)} &
        {node(0)}
        wait $!
        """)
    assert sorted(output.splitlines()) == ["0 - shm tcp tcp", "1 shm - tcp tcp", "2 tcp tcp - shm", "3 tcp tcp shm -"]


@needs_2_14
@pytest.mark.long
def test_a_hugging_face_trainer_has_the_losses_that_it_has_on_gloo(isolated, tmp_path):
    needs(importlib.util.find_spec("transformers"), "transformers and accelerate")
    losses = {}
    for backend in ("gloo", "nearwire"):
        output, _ = isolated(f"{ONE_NODE} {HERE}/with_trainer.py {backend} {tmp_path}/{backend}")
        *job, losses[backend] = json.loads(output.splitlines()[-1])
        assert job == [backend, 2] and len(losses[backend]) == 9 and losses[backend][-1] < losses[backend][0] - 0.5
    assert losses["nearwire"] == pytest.approx(losses["gloo"], rel=1e-5)
