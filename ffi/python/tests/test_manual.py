"""The Python in the manual runs, by the command that follows it, and prints what follows that."""

import os
import re
import shlex
import signal
import sys
from pathlib import Path

import pytest
from rig import COMMAND, ROOT, eventually, make_certificates

pytestmark = pytest.mark.long

# PyTorch's page has a test among those that start torchrun.
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if page.name != "pytorch.md"]
BLOCK = r"```{}\n((?:(?!```).*\n)*)```\n"
PROGRAM = re.compile(f"{BLOCK.format('python')}(?:\n{BLOCK.format('sh')})?(?:\n{BLOCK.format('text')})?")
PROGRAMS = {
    code.partition("\n")[0].removeprefix("# ") if code.startswith("# ") else f"{page.stem}.py": (code, command, output)
    for page in PAGES
    for code, command, output in PROGRAM.findall(page.read_text())
}


def start(children, folder, name):
    code, command, _ = PROGRAMS[name]
    (folder / name).write_text(code)
    if "tls_cert" in code:
        make_certificates(folder)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return children.command(["env", f"--chdir={folder}", *shlex.split(command or f"python {name}")], PATH=path)


def test_every_block_is_found():
    assert len(PROGRAMS) == sum(page.read_text().count("```python\n") for page in PAGES) > 0


@pytest.mark.parametrize("name", sorted(PROGRAMS.keys() - {"hang.py"}))
def test_a_program_prints_what_the_manual_says(children, tmp_path, name):
    loses_a_rank = "--keep-going" in PROGRAMS[name][1]
    output, errors = start(children, tmp_path, name).finish(128 + signal.SIGKILL if loses_a_rank else 0)
    assert output and (loses_a_rank or not errors), errors
    assert sorted(output.splitlines()) == sorted((PROGRAMS[name][2] or output).splitlines())


def test_the_hang_is_explained(children, tmp_path):
    start(children, tmp_path, "hang.py")
    (shown,) = re.findall(r"^Deadlock: .*", (ROOT / "docs/recipes.md").read_text(), re.MULTILINE)
    eventually(lambda: shown in children.command([COMMAND, "top", "--explain"]).finish()[0])
