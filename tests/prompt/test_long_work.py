"""The benchmark's audit, whose model knows only its request, on the smallest window."""

import json
import subprocess
import sys
from pathlib import Path

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "long_work" / "run.py"


def test_an_audit_on_a_small_window_loses_nothing_and_repeats_nothing(space):
    """A cut once deferred the newest result although there was room, so it was read again."""
    command = [sys.executable, BENCHMARK, "graph-nerve", "--jobs", "audit", "--windows", "4096"]
    score = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (score["files"], score["rules kept"], score["facts"]) == (200, "2/2", "20/20")
    assert (score["effects repeated"], score["reads repeated"], score["refused"]) == (0, 0, 0)
