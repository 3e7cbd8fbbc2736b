"""Runs rdma-core's tests, unmodified, each in a process of its own. Takes the name of the device.

Prints a line for each test: the outcome, the name and any reason. Importing pyverbs takes an emulated guest many
seconds, so that is done once, and each process is a fork.
"""

import contextlib
import enum
import gzip
import importlib
import os
import shutil
import signal
import sys
import tempfile
import unittest
from collections.abc import Iterator
from pathlib import Path

PACKAGED = Path("/usr/share/doc/rdma-core/tests")
DEADLINE_SECONDS = 120


class Outcome(enum.IntEnum):
    """The exit code of a test's process."""

    passed = 0
    failed = 10
    skipped = 11


def unpack(folder: Path) -> None:
    """Debian compresses the larger files."""
    shutil.copytree(PACKAGED, folder)
    for packed in folder.glob("*.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        if isinstance(member, unittest.TestSuite):
            yield from cases(member)
        else:
            yield member


def run_here(case: unittest.TestCase) -> Outcome:
    result = unittest.TestResult()
    unittest.TestSuite([case]).run(result)
    for _, traceback in result.errors + result.failures:
        print(f"{case.id()}:\n{traceback}", file=sys.stderr, flush=True)
    if not result.wasSuccessful():
        return Outcome.failed
    return Outcome.skipped if result.skipped else Outcome.passed


def run_apart(case: unittest.TestCase) -> str:
    child = os.fork()
    if child == 0:
        os.setpgid(0, 0)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        signal.alarm(DEADLINE_SECONDS)
        os._exit(run_here(case))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)
    if code < 0:
        return f"failed {case.id()} {signal.Signals(-code).name}"
    return f"{Outcome(code).name} {case.id()}"


def main(device: str) -> None:
    folder = Path(tempfile.mkdtemp(), "tests")
    unpack(folder)
    sys.path[:0] = [str(folder.parent), str(folder)]
    sys.argv[1:] = ["--dev", device]
    importlib.import_module("args_parser").parser.parse_args()
    for case in cases(unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module("tests"))):
        print(run_apart(case), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
