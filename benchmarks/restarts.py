"""A toy training under `--restarts`, with seeded faults in its ranks, its nodes and our own processes. It takes root.

python -m benchmarks.restarts [FIRST LAST] [--jobs N] [--folder DIR]

Each result is printed as a line of JSON. A seed that went wrong leaves its folder in DIR. A run mostly waits.
"""

import argparse
import json
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from tests.restarts.campaign import run_seed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", nargs="?", type=int, default=1)
    parser.add_argument("last", nargs="?", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=1, help="run so many at once")
    parser.add_argument("--folder", type=Path, default=Path(".pytest_cache", "restarts"), metavar="DIR")
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(partial(_run, arguments.folder.resolve()), range(arguments.first, arguments.last + 1)))
    wrong = [result["seed"] for result in results if result["harm"]]
    finished = sum(result["finished"] for result in results)
    print(f"{len(results)} runs: {finished} finished, with {sum(each['restarts'] for each in results)} restarts in all")
    for reason, count in Counter(reason for result in results for reason in result["reasons"]).most_common():
        print(f"{count:4} {reason}")
    print("struck:", dict(Counter(what for result in results for what in result["struck"])))
    if seconds := [each for result in results for each in result["seconds_to_launch"]]:
        print(f"from the decision to the launch: median {median(seconds):.1f} s, longest {max(seconds):.1f} s")
    print(f"went wrong: {wrong or 'none'}")
    return int(bool(wrong))


def _run(parent: Path, seed: int) -> dict[str, Any]:
    folder = parent / str(seed)
    shutil.rmtree(folder, ignore_errors=True)
    result: dict[str, Any] = run_seed(seed, folder)
    print(json.dumps(result), flush=True)
    if not result["harm"]:
        shutil.rmtree(folder)
    return result


if __name__ == "__main__":
    sys.exit(main())
