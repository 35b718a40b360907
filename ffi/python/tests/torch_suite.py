"""Runs the distributed tests that ship in PyTorch on each of some backends, and compares the outcomes.

    torch_suite.py [--ranks N] [--backends gloo nearwire] [PATTERN]

It fails if a test fails on the last backend, or passes on the first and not on the last without asking for Gloo by name.
PyTorch is imported once for each backend, and each rank is a fork. It needs the package `expecttest`.
"""

import argparse
import collections
import inspect
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ProcessPoolExecutor

FORK = multiprocessing.get_context("fork")
# The tests mostly sleep.
AT_ONCE = 6
Suite = None


def load_suite():
    global Suite
    from torch.testing._internal.common_distributed import DistTestCases

    for feature in ("plugin", "ddp", "subgroup"):
        DistTestCases.backend_feature[feature].add(os.environ["BACKEND"])
    # Each rank of many tests would import these.
    import torch._dynamo
    import torch.distributed.checkpoint  # noqa: F401
    from torch.testing._internal.distributed.distributed_test import DistributedTest, TestDistBackend

    import nearwire.torch  # noqa: F401

    class Suite(TestDistBackend, DistributedTest._DistTestBase):
        def setUp(self):
            super().setUp()
            self._start_processes(FORK.Process)


def run_test(name):
    """Gives the outcome, and the output of a failure."""
    with tempfile.TemporaryFile("w+") as log:
        os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
        result = unittest.TestResult()
        unittest.TestSuite([Suite(name)]).run(result)
        if result.wasSuccessful():
            return "skipped" if result.skipped else "passed", ""
        log.seek(0)
        return "failed", log.read()[-3000:] + "".join(trace for _, trace in result.errors + result.failures)[-3000:]


def run_backend(pattern, report):
    load_suite()
    names = [name for name in unittest.defaultTestLoader.getTestCaseNames(Suite) if re.search(pattern, name)]
    with ProcessPoolExecutor(AT_ONCE, FORK) as pool:
        outcomes = dict(zip(names, pool.map(run_test, names), strict=True))
    source = inspect.getsource(Suite.__bases__[1])
    for name in names:
        decorators = re.search(rf"\n\n((?:.+\n)*?) +def {name}\(", source)
        outcomes[name] += (bool(decorators and re.search(r'"gloo"', decorators[1])),)
    with open(report, "w") as file:
        json.dump(outcomes, file)


def outcomes_on(backend, options):
    with tempfile.TemporaryDirectory() as folder:
        variables = {"BACKEND": backend, "WORLD_SIZE": str(options.ranks), "TEMP_DIR": folder, "TMPDIR": folder}
        variables |= {"GLOO_SOCKET_IFNAME": "lo", "NEARWIRE_INTERFACES": "lo", "OMP_NUM_THREADS": "1"}
        command = [sys.executable, __file__, "--report", f"{folder}/report", options.pattern]
        subprocess.run(command, env=os.environ | variables, check=True)
        with open(f"{folder}/report") as file:
            outcomes = json.load(file)
    counts = collections.Counter(outcome for outcome, *_ in outcomes.values())
    print(f"{backend} at {options.ranks} ranks:", *(f"{counts[it]} {it}," for it in ("passed", "failed", "skipped")))
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--backends", nargs="+", default=["gloo", "nearwire"])
    parser.add_argument("--report", help=argparse.SUPPRESS)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the tests' names")
    options = parser.parse_args()
    if options.report:
        return run_backend(options.pattern, options.report)
    runs = [outcomes_on(backend, options) for backend in options.backends]
    is_good = any(outcome == "passed" for outcome, *_ in runs[-1].values())
    for name, (outcome, output, names_gloo) in runs[-1].items():
        first = runs[0][name][0]
        if outcome == "failed" or (first == "passed" != outcome):
            is_good &= outcome == "skipped" and names_gloo
            print(f"{name}: {first} on {options.backends[0]}, and {outcome} on {options.backends[-1]}", output)
    return not is_good


if __name__ == "__main__":
    sys.exit(main())
