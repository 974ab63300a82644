"""Seconds and peak memory, of a call or of a command. Memory is read from Linux's /proc."""

import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

MOST_RUNS = 30
REPORT_PEAK = "import atexit, sys; atexit.register(lambda: print(open('/proc/self/status').read(), file=sys.stderr))"


class Cost(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self):
        return f"{spelled(self.seconds)}, {self.gigabytes:.2f} GB"


def spelled(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.999 else f"{seconds:.1f} s"


def timed(function, *arguments, **options):
    """The best of the runs that begin within a second. The peak is the whole process's."""
    Path("/proc/self/clear_refs").write_text("5")
    times = []
    while sum(times) < 1 and len(times) < MOST_RUNS:
        start = time.perf_counter()
        function(*arguments, **options)
        times.append(time.perf_counter() - start)
    return Cost(min(times), peak_of("self"))


def python(code, *arguments, **options):
    start = time.perf_counter()
    command = [sys.executable, "-c", f"{REPORT_PEAK}; {code}", *map(str, arguments)]
    result = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)
    if result.returncode:
        sys.exit(result.stderr)
    return Cost(time.perf_counter() - start, _peak(result.stderr))


def shieldwall(*words, **options):
    return python("from shieldwall.cli import main; sys.exit(main())", *words, **options)


def peak_of(process):
    return _peak(Path(f"/proc/{process}/status").read_text())


def _peak(status):
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e9
