"""The time to write the page for a run of 1,024 ranks and 1,000 steps, beside that of an earlier commit.

usage: python -m benchmarks.page_time [--against COMMIT] [--nodes 128] [--steps 1000] [--keep DIR]

Commit 883071f needs `pip install tabulate`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import large_run
from grpo_trace.store.run import open_run
from grpo_trace.store.segments import read_segment
from grpo_trace.store.skimming import skimming

_ROOT = Path(__file__).parents[1]
_FOLDERS = ("agent", "collectors")
# The peak that the kernel gives a parent would include the parent's own memory.
_MEASURED = """
import atexit, os, re, time
from grpo_trace.cli.main import main
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1e3
began = time.monotonic()
atexit.register(lambda: print(f"{time.monotonic() - began:.1f} s, {sum(os.times()[:4]):.1f} CPU-s and {peak():.0f} MB"))
main()
"""


def build(run: Path, page: Path, source: Path = _ROOT) -> str:
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(str(source / folder) for folder in _FOLDERS)}
    command = [sys.executable, "-c", _MEASURED, "report", str(run), "--html", str(page)]
    cost = subprocess.check_output(command, text=True, env=variables)
    return f"{page.stat().st_size / 1e6:.2f} MB, built in {cost.strip()}"


def scanning(run: Path) -> float:
    """The least that any reader takes: unpacking the JSON and passing over it."""
    start = time.process_time()
    for node in open_run([run]).nodes:
        for segment in node.segments:
            for _ in read_segment(segment, decode=skimming(())):
                pass
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument("--nodes", type=int, default=128)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--keep", type=Path, help="a folder for the large run and the pages; its run is used again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        run, sources = folder / "run", {"working-tree": _ROOT}
        if not run.exists():
            large_run.make(large_run.KEPT_RUN, run, options.nodes, options.steps)
        if options.against:
            archive = subprocess.check_output(["git", "archive", options.against, *_FOLDERS], cwd=_ROOT)
            subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
            sources[options.against] = Path(scratch)
        print(f"only scanning the run: {scanning(run):.1f} CPU-s")
        for number, (name, source) in enumerate(sources.items()):
            cost = build(run, folder / f"page-{number}.html", source)
            print(f"{name}: page of {cost}; load average {os.getloadavg()[0]:.1f}", flush=True)


if __name__ == "__main__":
    main()
