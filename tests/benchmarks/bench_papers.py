"""The wall time of each reproduction, as a user runs it."""

import subprocess
import sys
import tempfile
import time

from timing import within

from simulate.cli.reproduce import NAMES


def rows():
    for name in NAMES:
        limit = 600 if name == "rnn-dropout" else 300
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            command = [sys.executable, "-m", "simulate", "reproduce", name, "-o", folder]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            yield within(f"`orderparams reproduce {name}`", time.perf_counter() - start, limit)
