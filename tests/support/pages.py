"""Opening a run's page in Chromium, and pointing at it."""

import contextlib

from grpo_trace.ui.html.build import build_page
from grpo_trace_model import observations as seen
from grpo_trace_model.gpu import GpuState
from grpo_trace_model.signals import Extremes, NonFinite, RewardColumn, Rollout, RolloutSeen, Update, UpdateSeen
from tests.support.stored_runs import START


@contextlib.contextmanager
def opened(browser, run_dir, width=1280, height=900, **options):
    """Fails on any error, breach of the policy, dialog or request."""
    file, problems = run_dir / "page.html", []
    file.write_text(build_page([run_dir]), encoding="utf-8")
    page = browser.new_page(viewport={"width": width, "height": height}, **options)
    page.set_default_timeout(90_000)
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    page.on("request", lambda request: request.url == file.as_uri() or problems.append(request.url))
    page.goto(file.as_uri())
    page.locator("body[data-drawn-after]").wait_for()
    yield page
    page.close()
    assert problems == []


def drawn(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def tip(page):
    """Its words, if all of it can be seen."""
    drawn(page)
    return " ".join(page.inner_text("#tip").split()) if is_in_view(page.locator("#tip")) else ""


def is_in_view(target):
    """Whole, and not under the menu."""
    return target.evaluate("""target => {
        const box = target.getBoundingClientRect();
        const top = target.closest(".top") ? 0 : document.querySelector(".top").getBoundingClientRect().bottom;
        const fitsAcross = box.width > 0 && box.left >= 0 && box.right <= innerWidth;
        return fitsAcross && box.top >= top && box.bottom <= innerHeight + 1;
    }""")


def point_at(page, target, across, down):
    target.scroll_into_view_if_needed()
    drawn(page)
    box = target.bounding_box()
    page.mouse.move(box["x"] + box["width"] * across, box["y"] + down)
    return tip(page)


def add_signals(node, steps, name="accuracy"):
    for step in range(1, steps + 1):
        about = {"time": START + 10 * step, "pid": 100, "rank": 0}
        broken = (NonFinite("gradient", 3),) if step == steps else ()
        figures = {"loss": 0.1, "kl": step / 10, "entropy": 2.0, "grad_norm": None if broken else 1.0}
        update = Update(
            step, **figures, kl_log_ratio=Extremes(-1, 1, -2, 20 * step), overflows_at=88.72, non_finite=broken
        )
        rollout = Rollout(step, step, lengths=(4, 8), rewards=(RewardColumn(name, (0.0, 1.0)),))
        gpu = GpuState("GPU-0", 0, name, utilization=90, memory_used=60 << 30, power_watts=600, temperature=70)
        node.write(
            UpdateSeen(update=update, **about),
            RolloutSeen(rollout=rollout, **about),
            seen.GpuSample(time=about["time"], gpu=gpu, ranks=(0,)),
        )
