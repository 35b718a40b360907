"""A Python process and a C one exchange buffers on every route."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from rig import ROOT, needs

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    library = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/libnearwire_c.so"
    needs(library.exists(), "the C library, from `make crates PROFILE=dev`")
    folder = tmp_path_factory.mktemp("c")
    (folder / "libnearwire.so.0").symlink_to(library)
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include", f"-Wl,-rpath,{folder}"]
    subprocess.run(["cc", *flags, HERE / "echo.c", library, "-o", folder / "echo"], check=True, timeout=60)
    return folder / "echo"


@pytest.mark.parametrize(
    ("settings", "route"),
    [
        ({"NEARWIRE_ROUTES": "shm"}, "shm (file)"),
        ({"NEARWIRE_SHM_DIR": "none"}, "shm (memfd)"),
        ({"NEARWIRE_ROUTES": "tcp"}, "tcp"),
    ],
)
def test_on_shared_memory_and_tcp(children, echo, settings, route):
    assert children.command([sys.executable, HERE / "with_c.py", echo], **settings).finish()[0].startswith(route)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_on_rdma(echo):
    needs(os.geteuid() == 0, "root, to install QEMU")
    environment = {name: value for name, value in os.environ.items() if name != "NEARWIRE_INTERFACES"}
    command = [ROOT / "tools/rdma-guest", "env", "NEARWIRE_ROUTES=rdma", sys.executable, HERE / "with_c.py", echo]
    assert subprocess.check_output(command, env=environment, text=True, timeout=500).startswith("rdma")
