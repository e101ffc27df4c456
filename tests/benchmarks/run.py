"""Print the benchmarks as Markdown tables: `python tests/benchmarks/run.py [NAME ...]`, on an idle machine."""

import importlib
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    known = [path.stem.removeprefix("bench_") for path in sorted(Path(__file__).parent.glob("bench_*.py"))]
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"no benchmark is called {', '.join(unknown)}; choose from {', '.join(known)}")
    for name in sys.argv[1:] or known:
        print(f"\n### {name}\n\n| Work | Measured | Target |\n|---|---|---|")
        for row in importlib.import_module(f"bench_{name}").rows():
            print(f"| {row.work} | {row.measured} | {row.target}{'' if row.met else ' (missed)'} |", flush=True)
