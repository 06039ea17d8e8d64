"""The page in Chromium."""

import time

import pytest

from grpo_trace.language import set_language
from grpo_trace.store import layout
from grpo_trace.ui.html.build import build_page
from grpo_trace_model import observations as seen
from grpo_trace_model.findings import Location, Message, Wording
from grpo_trace_model.host import Driver, Host
from grpo_trace_model.journal import Facts
from grpo_trace_model.signals import Update, UpdateSeen
from grpo_trace_model.stacks import Frame
from grpo_trace_model.traces import Span
from tests.support.pages import add_signals, opened, point_at
from tests.support.stored_runs import START, Node, hung_job, stall

pytestmark = pytest.mark.server

HOSTILE = "\"'></script></title></style><!--<script><img src=x.png onerror=alert(1)>{{7*7}}{step}\u202e\x1b[2J&lt;"
PAINTED = """canvas => {
    const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer);
    return new Set(pixels).size > 20;
}"""


def test_a_hang_from_the_verdict_to_the_plots(browser, tmp_path):
    [node] = hung_job(tmp_path)
    add_signals(node, 5)
    with opened(browser, tmp_path) as page:
        assert page.inner_text("main h1") == "rank 1 has made no progress for 60 s"
        assert page.inner_text(".culprit .named").split() == ["score", "reward.py:41", "reply", "=", "post(url)"]

        lanes, canvas = page.locator("#lanes"), page.locator("#lanes canvas")
        assert canvas.evaluate(PAINTED)
        assert "reward: waiting for other ranks 67 s" in point_at(page, canvas, 0.9, 76)
        assert "reward: own work 67 s" in point_at(page, canvas, 0.9, 121)

        def view():
            return [float(lanes.get_attribute(f"data-{name}")) for name in ("start", "span")]

        page.click("[data-view=whole]")
        assert view() == [0, 127]
        page.click("[data-zoom='0.5']")
        assert view() == [127 / 4, 127 / 2]
        point_at(page, canvas, 0.5, 76)
        page.mouse.down()
        point_at(page, canvas, 0.6, 76)
        page.mouse.up()
        assert view()[0] < 127 / 4 - 5
        page.keyboard.down("Control")
        page.mouse.wheel(0, -100)
        page.keyboard.up("Control")
        page.locator("#lanes:not([data-span='63.5'])").wait_for()
        assert view()[1] < 50
        page.click("[data-finding='1']")
        assert sum(view()) == 127

        page.locator(".flame .user").click()
        assert page.locator(".flame div").all_inner_texts() == ["scorereward.py:41", "readintosocket.py"]

        titles = set(page.locator(".plot h3").all_inner_texts())
        assert titles >= {"reward: accuracy", "KL", "gradient norm", "loss", "entropy", "completion length"}
        assert titles >= {
            "log-ratio, reference to policy",
            "GPU utilisation",
            "latency: POST http://scorer:8000/v1/score",
        }
        gradient = page.locator(".plot", has_text="gradient norm").locator("canvas")
        assert point_at(page, gradient, 0.8, 80) == "step 5 NaN or infinite"
        assert gradient.evaluate(PAINTED)
        assert "STALL" in point_at(page, gradient, 1 - 12 / gradient.bounding_box()["width"], 11)


def test_text_from_the_job_stays_text(browser, tmp_path):
    run_dir, name = tmp_path / "<b>run", HOSTILE.replace("/", "|")
    for number in range(2):
        node = Node(run_dir, f"{name}{number}", [number], command=(HOSTILE,))
        pid, about = 100, {"time": START + 1}
        node.write(
            seen.NodeStarted(
                job="job",
                host=Host(HOSTILE, HOSTILE, HOSTILE, HOSTILE, 1, 1),
                command=(HOSTILE,),
                directory=HOSTILE,
                variables=((HOSTILE, HOSTILE),),
                version=HOSTILE,
                **about,
            ),
            seen.GpusFound(driver=Driver(HOSTILE, HOSTILE), **about),
            seen.ProcessFacts(pid=pid, facts=Facts(versions=((HOSTILE, HOSTILE),)), **about),
            seen.Notice(topic="no_gpu", detail=HOSTILE, **about),
            node.sample(number, 2, (Frame(HOSTILE, 1, HOSTILE),), phase=HOSTILE, source=HOSTILE),
            *node.step(
                number,
                1,
                START,
                {HOSTILE: (9.0, 1.0)},
                spans=(Span(2, "request", HOSTILE, 0, 10**7, 1, error=HOSTILE),),
                rewards=(seen.RewardSummary(HOSTILE, 1, 1, 0, 1, 1, 1),),
                requests=(seen.RequestSummary(HOSTILE, 1, 0, 1, 1),),
            ),
        )
    add_signals(node, 1, HOSTILE)
    texts = dict.fromkeys(("id", "cause", "phase", "summary", "advice", "source", "why"), HOSTILE)
    texts |= {"wording": Wording(Message(HOSTILE)), "ruled_out": (HOSTILE,), "evidence": {HOSTILE: HOSTILE}}
    stall(run_dir, 1, [0], 2, location=Location(HOSTILE, 1, HOSTILE), **texts)
    with opened(browser, run_dir) as page:
        shown = HOSTILE.partition("\u202e")[0]
        page.click("[data-view=whole]")
        assert point_at(page, page.locator("#lanes canvas"), 0.15, 76).count(shown) == 3
        assert point_at(page, page.locator(".flame div"), 0.5, 5).count(shown) == 2
        for section in ("verdict", "timeline", "stacks", "time", "flames", "scorers", "learning", "environment"):
            assert shown in page.inner_text(f"#{section}"), section
        assert shown in page.title()
        assert not {"\u202e", "\x1b"} & set(page.inner_text("body"))
        assert [page.locator(tag).count() for tag in ("script", "style", "img")] == [2, 1, 0]


def test_the_policy_lets_nothing_but_our_own_script_and_style_run(browser, tmp_path):
    hung_job(tmp_path)
    file = tmp_path / "page.html"
    intruders = "<script>document.title = 'ran'</script><style>h1 { display: none }</style><img src=x.png></main>"
    file.write_text(build_page([tmp_path]).replace("</main>", intruders))
    page, refusals = browser.new_page(), []
    page.on("console", lambda line: refusals.append(line.text))
    page.goto(file.as_uri(), timeout=90_000)
    assert (page.title()[:5], page.is_visible("h1")) == ("STALL", True)
    assert sum("Content Security Policy" in line for line in refusals) == 3
    page.close()


def test_chinese_on_a_dark_phone_and_the_switch_to_light(browser, tmp_path):
    hung_job(tmp_path, nodes=9, per_node=8, steps=2)
    set_language("zh")
    try:
        with opened(browser, tmp_path, 380, color_scheme="dark") as page:
            assert "卡住" in page.inner_text(".badge")
            assert page.locator("h2").all_inner_texts()[:2] == ["时间线", "调用栈"]
            assert page.evaluate("document.documentElement.scrollWidth") <= 380
            corner = "canvas => canvas.getContext('2d').getImageData(0, 0, 1, 1).data[0]"
            assert page.locator("#lanes canvas").evaluate(corner) < 50
            page.click("#theme")
            assert page.locator("#lanes canvas").evaluate(corner) == 255
    finally:
        set_language("en")


@pytest.mark.parametrize("what", ["nothing", "a finding", "ranks", "extreme figures"])
def test_a_run_with_little_in_it_opens_and_says_what_is_missing(browser, tmp_path, what):
    layout.create(tmp_path)
    if what == "a finding":
        stall(tmp_path, 1, [0], 2)
    elif what != "nothing":
        node = Node(tmp_path, start=time.time() + 3600)  # it stays live, however long the test takes
        node.write(node.beat(0, 0.5))
    if what == "extreme figures":
        for step, kl in enumerate((1.7e308, -1.7e308, 5e-324), 1):
            update = Update(step, kl=kl, loss=5e-324)
            node.write(UpdateSeen(time=node.start, pid=100, rank=0, update=update))
    with opened(browser, tmp_path) as page:
        page.evaluate("repaintAll()")
        headlines = {"a finding": "rank 1", "nothing": "The job's first reports are not stored"}
        assert page.inner_text("h1").startswith(headlines.get(what, "No alarm so far."))
        assert "No step finished normally." in page.inner_text("#time")
