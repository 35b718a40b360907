"""Runs the distributed tests that ship in PyTorch on each of some backends, and compares the outcomes.

    torch_suite.py [--ranks N] [--backends gloo nearwire] [PATTERN]

It fails if a test fails on the last backend, or passes on the first and not on the last, unless it is about Gloo.
PyTorch is imported once for each backend, and each rank is a fork. It needs the package `expecttest`.
"""

import argparse
import collections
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
# These give their ranks a second or two to meet, so each gets the machine to itself.
TIMED = "timeout|monitored_barrier"
# These look for the words of Gloo's own errors.
GLOO_ONLY = {f"test_monitored_barrier_gloo{end}" for end in ("", "_rank_0_timeout", "_subgroup")}
Suite = None


class AlsoGloo(str):
    """A backend's name that takes Gloo's branch wherever a test has one."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return other in (str(self), "gloo")


def load_suite(backend):
    global Suite
    # The tests choose at their import which backends they run on. So all that are meant for Gloo run on either.
    os.environ["BACKEND"] = "gloo"
    # Each rank of many tests would import this.
    import torch._dynamo  # noqa: F401
    from torch.testing._internal.distributed import distributed_test as tests

    import nearwire.torch  # noqa: F401

    os.environ["BACKEND"], tests.BACKEND = backend, AlsoGloo(backend)

    class Suite(tests.TestDistBackend, tests.DistributedTest._DistTestBase):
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
        return "failed", "\n".join(
            [log.read()[-500:], *(trace[-2000:] for _, trace in result.errors + result.failures)]
        )


def run_backend(backend, pattern, report):
    load_suite(backend)
    names = [name for name in unittest.defaultTestLoader.getTestCaseNames(Suite) if re.search(pattern, name)]
    outcomes = {}
    for is_timed, at_once in ((False, AT_ONCE), (True, 1)):
        chosen = [name for name in names if bool(re.search(TIMED, name)) == is_timed]
        with ProcessPoolExecutor(at_once, FORK) as pool:
            outcomes |= zip(chosen, pool.map(run_test, chosen), strict=True)
    with open(report, "w") as file:
        json.dump(outcomes, file)


def outcomes_on(backend, options):
    with tempfile.TemporaryDirectory() as folder:
        variables = {"WORLD_SIZE": str(options.ranks), "TEMP_DIR": folder, "TMPDIR": folder}
        variables |= {"GLOO_SOCKET_IFNAME": "lo", "NEARWIRE_INTERFACES": "lo", "OMP_NUM_THREADS": "1"}
        command = [sys.executable, __file__, "--report", f"{folder}/report", options.pattern, "--backends", backend]
        subprocess.run(command, env=os.environ | variables, check=True)
        with open(f"{folder}/report") as file:
            outcomes = json.load(file)
    counts = collections.Counter(outcome for outcome, _ in outcomes.values())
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
        return run_backend(options.backends[0], options.pattern, options.report)
    runs = [outcomes_on(backend, options) for backend in options.backends]
    is_good = any(outcome == "passed" for outcome, _ in runs[-1].values())
    for name, (outcome, output) in runs[-1].items():
        first = runs[0][name][0]
        if name not in GLOO_ONLY and (outcome == "failed" or first == "passed" != outcome):
            is_good = False
            print(f"{name}: {first} on {options.backends[0]}, and {outcome} on {options.backends[-1]}", output)
    return not is_good


if __name__ == "__main__":
    sys.exit(main())
