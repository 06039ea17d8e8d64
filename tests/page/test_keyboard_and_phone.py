"""The page without a mouse, in Chromium."""

import itertools
import math

import pytest

from grpo_trace.ui.html import colours
from grpo_trace_model import observations as seen
from grpo_trace_model.journal import Facts
from grpo_trace_model.stacks import Frame
from tests.support.pages import add_signals, drawn, is_in_view, opened, tip
from tests.support.stored_runs import START, Node, hung_job

pytestmark = pytest.mark.server

PHONE = {"width": 360, "height": 640, "has_touch": True, "is_mobile": True}
DEEP = tuple(Frame("/job/reward.py", line, f"level_{line}") for line in range(1, 50))
PAINTS = """swatches => swatches.map(swatch => {
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    const paint = (variable) => {
        swatch.style.color = `var(--${variable})`;
        context.fillStyle = getComputedStyle(swatch).color;
        context.fillRect(0, 0, 1, 1);
        return [...context.getImageData(0, 0, 1, 1).data].slice(0, 3);
    };
    return [swatch.parentElement.textContent, ["hue", "ink", "card"].map(paint)];
})"""


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("run")
    [node] = hung_job(run_dir)
    add_signals(node, 5)
    node.write(seen.ProcessFacts(time=START, pid=100, facts=Facts(versions=(("torch", "2.13.0"),))))
    node.write(*(node.sample(rank, 200, DEEP[rank:], step=5, phase="rollout") for rank in node.ranks))
    return run_dir


def focused(page):
    """It must be seen to have the focus."""
    target = page.locator(":focus-visible")
    assert target.evaluate("target => getComputedStyle(target).outlineStyle") == "solid"
    assert is_in_view(target)
    return target


def tab_to(page, selector):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.locator(f"{selector}:focus").count():
            return focused(page)
    raise AssertionError(f"Tab does not reach {selector}")


def test_on_a_phone(browser, run_dir):
    with opened(browser, run_dir, **PHONE) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        links = page.locator("nav a").all()
        assert [is_in_view(link) for link in links] == [True] * 9
        assert page.locator("#verdict > *").first.locator("h1").is_visible()
        page.get_by_role("link", name="Scorers").tap()
        page.locator("#scorers table").scroll_into_view_if_needed()
        assert {is_in_view(cell) for cell in page.locator("#scorers td:not(:empty)").all()} == {True}
        page.get_by_role("link", name="Learning").tap()
        assert is_in_view(page.locator("#learning h2"))

        # Each is the first tap on its target, and comes after a tap on another.
        page.get_by_role("slider", name="KL", exact=True).tap(position={"x": 56, "y": 80})
        assert tip(page) == "step 1 mean 0.1"
        page.get_by_role("slider", name="entropy").tap(position={"x": 56, "y": 80})
        assert tip(page) == "step 1 mean 2"
        page.locator("#lanes canvas").tap(position={"x": 280, "y": 120})
        assert "reward: own work 67 s" in tip(page)
        page.locator("#timeline h2").tap()
        assert tip(page) == ""

        box = page.locator(".flame .user")
        assert box.bounding_box()["height"] >= 24
        box.tap()
        assert tip(page) == "score reward.py:41 of this graph 50.0% Tap again to enlarge it."
        assert page.locator(".flame div").count() > 2
        box.tap()
        assert page.locator(".flame div").count() == 2

        page.locator("#flame-phases button", has_text="rollout").tap()
        page.get_by_role("button", name="callers in common").tap()
        for _ in range(2):
            page.get_by_role("button", name="level_1;").tap()
        assert [is_in_view(each) for each in page.locator(".flame div, .flame-head button").all()] == [True, True]


def test_by_keyboard_from_the_verdict_to_the_timeline(browser, run_dir):
    with opened(browser, run_dir) as page:
        tab_to(page, "[data-finding]")
        page.keyboard.press("Enter")
        assert focused(page).get_attribute("id") == "lanes"
        assert page.is_visible("#lanes-keys")
        assert tip(page).startswith("rank 1 · step 6")
        heard = []
        for key in ("ArrowLeft", "ArrowLeft", "ArrowUp", "End", "Home"):
            page.keyboard.press(key)
            title, what = page.text_content("#lanes-spoken").split("; ")[:2]
            assert what in tip(page)
            heard.append((title.rpartition(" · ")[0], what))
        assert heard == [
            ("rank 1 · step 5", "backward: own work 1 s"),
            ("rank 1 · step 5", "reward: own work 2 s"),
            ("rank 0 · step 5", "reward: own work 2 s"),
            ("rank 0 · step 6", "reward: waiting for other ranks 67 s"),
            ("rank 0 · step 1", "rollout: own work 5 s"),
        ]
        span = float(page.get_attribute("#lanes", "data-span"))
        page.keyboard.press("+")
        assert float(page.get_attribute("#lanes", "data-span")) == span / 2
        page.keyboard.press("Tab")
        assert tip(page) == ""


def test_by_keyboard_through_the_flame_graphs_and_plots(browser, run_dir):
    with opened(browser, run_dir) as page:
        tab_to(page, "[href='#flames']")
        page.keyboard.press("Enter")
        page.keyboard.press("Tab")
        assert focused(page).evaluate("chip => chip.parentElement.id") == "flame-phases"

        reached = [tab_to(page, ".flame div").get_attribute("aria-label")]
        for key in ("ArrowDown",) * 6 + ("ArrowRight", "ArrowLeft", "ArrowDown", "ArrowUp", "ArrowRight", "ArrowDown"):
            page.keyboard.press(key)
            reached.append(focused(page).get_attribute("aria-label"))
            assert tip(page) == reached[-1].replace(";", "")
        assert set(reached) == {box.get_attribute("aria-label") for box in page.locator(".flame div").all()}
        page.get_by_role("button", name="score;").focus()
        for key, boxes in (("Enter", 2), ("Escape", 9)):
            page.keyboard.press(key)
            assert focused(page).get_attribute("aria-label") == "score; reward.py:41; of this graph 50.0%"
            assert page.locator(".flame div").count() == boxes

        plot = tab_to(page, "[aria-label='KL']")
        values = []
        for key in ("Home", *("ArrowRight",) * 5):
            page.keyboard.press(key)
            values.append(plot.get_attribute("aria-valuetext"))
            assert tip(page) == " ".join(values[-1].replace(";", "").split())
        assert values[:5] == [f"step {step}; mean 0.{step}" for step in range(1, 6)]
        assert values[5].startswith("step 6; STALL")
        assert page.locator(".plot canvas:not([tabindex='0'])").count() == 0


def test_an_enlarged_flame_box_stays_in_view_and_the_search_finds_a_version(browser, run_dir):
    with opened(browser, run_dir, height=500) as page:
        page.locator("#flame-phases button", has_text="rollout").click()
        page.get_by_role("button", name="callers in common").click()
        page.get_by_role("button", name="level_1;").click()
        drawn(page)
        assert [is_in_view(each) for each in page.locator(".flame div, .flame-head button").all()] == [True, True]
        for words in ("torch 2.13", "reply = post(url)", "64 cores"):
            assert page.evaluate("words => find(words, false, false, true)", words), words


def linear(colour):
    return [part / 255 / 12.92 if part <= 10 else ((part / 255 + 0.055) / 1.055) ** 2.4 for part in colour]


def contrast(one, other):
    """As WCAG defines it."""
    darker, lighter = sorted(0.2126 * r + 0.7152 * g + 0.0722 * b for r, g, b in map(linear, (one, other)))
    return (lighter + 0.05) / (darker + 0.05)


def oklab(colour):
    """Distance in it is how different two colours look. About 0.02 can just be seen."""
    to_cones = ((0.4122, 0.5363, 0.0514), (0.2119, 0.6807, 0.1074), (0.0883, 0.2817, 0.6300))
    to_lab = ((0.2105, 0.7936, -0.0041), (1.9780, -2.4286, 0.4506), (0.0259, 0.7828, -0.8087))
    cones = [sum(a * b for a, b in zip(row, linear(colour), strict=True)) ** (1 / 3) for row in to_cones]
    return [sum(a * b for a, b in zip(row, cones, strict=True)) for row in to_lab]


def test_no_two_phases_look_alike_in_either_theme(browser, tmp_path):
    own_marks = [f"mark_{number}" for number in range(4)]
    node = Node(tmp_path, ranks=[0])
    node.write(*node.step(0, 1, START, dict.fromkeys([*colours._KNOWN, *own_marks], (1.0, 0.0))))
    with opened(browser, tmp_path) as page:
        for theme in ("light", "dark"):
            page.emulate_media(color_scheme=theme)
            paints = dict(page.locator("#timeline .card > .legend .swatch").evaluate_all(PAINTS))
            assert len(paints) == len(colours._KNOWN) + len(own_marks)
            assert [name for name, (hue, ink, _) in paints.items() if contrast(hue, ink) < 4.5] == []
            assert [name for name, (hue, _, card) in paints.items() if contrast(hue, card) < 3] == ["idle"]
            looks = {name: oklab(hue) for name, (hue, _, _) in paints.items()}
            pairs = itertools.combinations(looks, 2)
            assert [(one, other) for one, other in pairs if math.dist(looks[one], looks[other]) < 0.05] == []
