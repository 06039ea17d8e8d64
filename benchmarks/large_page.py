"""The page and `top` for a run of 1,024 ranks and 1,000 steps, beside those for the small run that it is made from.

usage: python -m benchmarks.large_page [RUN] [--nodes 128] [--steps 1000] [--keep DIR]

RUN is a recorded run of one node, by default the hang of ms-swift that the tests keep.
It needs playwright and chromium.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import psutil
from playwright.sync_api import Browser, sync_playwright

from benchmarks import large_run
from benchmarks.page_time import build
from grpo_trace.store import layout
from grpo_trace.ui.top import text as top_text
from grpo_trace.ui.top.follower import Follower

_OPENINGS = 5
_BLANK = "<body>Blank<script>document.body.dataset.drawnAfter = Math.round(performance.now())</script>"
_OFFLINE = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def browser_cpu() -> float:
    return sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(recursive=True))


def opening(browser: Browser, page: Path) -> tuple[float, float, float]:
    """Seconds until it is drawn; and the CPU seconds meanwhile of the page's thread, and of the whole browser."""
    tab = browser.new_page(viewport={"width": 1440, "height": 900})
    tab.set_default_timeout(120_000)
    session = tab.context.new_cdp_session(tab)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    before = browser_cpu()
    tab.goto(page.absolute().as_uri())
    drawn = int(tab.locator("body[data-drawn-after]").get_attribute("data-drawn-after") or 0) / 1000
    cpu = browser_cpu() - before
    metrics = {each["name"]: each["value"] for each in session.send("Performance.getMetrics")["metrics"]}
    tab.close()
    return drawn, metrics["TaskDuration"], cpu


def following(run: Path) -> str:
    follower, times = Follower(run), [time.process_time()]
    for _ in range(2):
        snapshot = follower.refresh()
        top_text.table(snapshot.rows[:50], snapshot)
        times.append(time.process_time())
    return f"starts in {times[1] - times[0]:.2f} CPU-s, and looks again in {(times[2] - times[1]) * 1000:.0f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, nargs="?", default=large_run.KEPT_RUN)
    parser.add_argument("--nodes", type=int, default=128)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--keep", type=Path, help="a folder for the large run and the pages; its run is used again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        runs = {"small": layout.find(options.run), "large": folder / "run"}
        if not runs["large"].exists():
            size = large_run.make(runs["small"], runs["large"], options.nodes, options.steps)
            print(f"made {options.nodes * large_run.RANKS_PER_NODE} ranks: {size / 1e9:.1f} GB of JSON")
        for name, run in runs.items():
            print(f"{name}: page of {build(run, folder / f'{name}.html')}; top {following(run)}", flush=True)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_OFFLINE)
            (folder / "blank.html").write_text(_BLANK)
            pages = ["blank", *runs]
            rounds = [{name: opening(browser, folder / f"{name}.html") for name in pages} for _ in range(_OPENINGS)]
        for name in pages:
            drawn, own, cpu = (statistics.median(each[name][part] for each in rounds) for part in range(3))
            print(f"{name}: drawn after {drawn:.2f} s; its thread took {own:.2f} CPU-s and the browser {cpu:.2f}")
        print(f"load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
