"""Every query of every dashboard, against a real Prometheus that scraped real ms-swift and replayed recordings."""

import contextlib
import json
import re
import time
from types import SimpleNamespace
from unittest import mock

import pytest

from grpo_trace.sinks.metrics.ranks import STATES
from grpo_trace.sinks.telemetry import Telemetry
from tests.dashboards.boards import BOARDS, FOLDER, View, panels
from tests.support.jobs import PROGRAMS, grpo_trace, starting_jobs
from tests.support.otlp import OtlpReceiver
from tests.support.programs import free_ports
from tests.support.prometheus import prometheus, promtool, scrape
from tests.support.recorded import play, recorded
from tests.support.swift import tiny_training

pytestmark = [pytest.mark.swift, pytest.mark.server, pytest.mark.timeout(900)]
LOOPBACK = {"OTEL_EXPORTER_PROMETHEUS_HOST": "127.0.0.1"}
STEPS = 6
VLLM = "stale-engine"
# What needs a GPU or vLLM comes from these recordings. All else must come from the live job.
RECORDED = {
    **dict.fromkeys(("GPUs", "Lost", "Uncorrected ECC errors", "Slowed down", "Utilisation", "Memory"), "gpu-slowdown"),
    **dict.fromkeys(("Power", "GPU temperature", "Clock", "Which rank has which GPU"), "gpu-slowdown"),
    "Xid events": "gpu-xid",
    "Engine phases": VLLM,
    "Gap between vLLM and the trainer": VLLM,
}
QUERIES = {
    f"{name}: {panel['title']} {target['refId']}": (panel, target)
    for name, board in BOARDS.items()
    for panel in panels(board)
    for target in panel["targets"]
}


@contextlib.contextmanager
def replaying(name, port):
    with mock.patch.dict("os.environ", LOOPBACK, clear=True):
        telemetry = Telemetry(name, "node", None, pytest.fail, port)
    play(name, recorded(name), {"node": telemetry})
    try:
        yield
    finally:
        telemetry.close(10)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The scorer stops answering rank 1 for a while."""
    folder, start = tmp_path_factory.mktemp("dashboards"), time.time()
    names = sorted(set(RECORDED.values()))
    port, *others = free_ports(1 + len(names))
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(prometheus(folder, [port, *others], [FOLDER / "prometheus" / "alerts.yml"]))
        otlp, start_job = stack.enter_context(OtlpReceiver()), stack.enter_context(starting_jobs(folder))
        reward = {"plugins": [PROGRAMS / "reward.py"], "rewards": ["letters"]}
        # Long enough for some completions to end by themselves, which gives padding.
        command = tiny_training("4", folder / "job", steps=STEPS, extra=["--max_completion_length", "64"], **reward)
        (folder / "job" / "hang").touch()
        options = ("--metrics-port", str(port), "--otlp-endpoint", otlp.url, "--stall-after", "6")
        job = start_job(command.argv, *options, variables=command.environment | LOOPBACK)
        job.wait_for(lambda: (job.folder / "hung").exists(), "the hang", timeout=400)
        alarm = job.wait_for_alarm(phase="reward", severity="critical")
        server.wait_for("grpo_collective_lag > 0")
        alerts = server.wait_for(f'ALERTS{{alertname="GrpoCriticalFinding", grpo_finding_id="{alarm["id"]}"}}')
        with contextlib.ExitStack() as replays:
            texts = [scrape(port)]
            for name, other in zip(names, others, strict=True):
                replays.enter_context(replaying(name, other))
                server.wait_for(f'grpo_rank_step{{grpo_job_id="{name}"}}')
            job.release()
            assert job.finish() == 0, job.stderr[-4000:]
            texts += map(scrape, others)
        server.wait_for(f'up{{instance="127.0.0.1:{port}"}} == 0')
        end, name = time.time(), otlp.spans[0].resource["grpo.job.id"]
        views = {each: View(server, each, start, end) for each in (name, *names)}
        yield SimpleNamespace(
            job=job, alarm=alarm, alerts=alerts, otlp=otlp, texts=texts, views=views, live=views[name]
        )


@pytest.mark.parametrize("name", QUERIES)
def test_a_panels_query_gives_data_with_the_labels_that_it_shows(run, name):
    panel, target = QUERIES[name]
    found = run.views[RECORDED.get(panel["title"], run.live.job)].series(target)
    shown = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
    shown.update(*(step["options"]["include"]["names"] for step in panel.get("transformations", ())[:1]))
    assert found
    # A job with one world has no role, and Grafana shows nothing for a label that is absent.
    assert shown - {"Value", "grpo_role"} <= {label for labels, _ in found for label in labels}


@pytest.mark.parametrize("board", BOARDS)
def test_the_variables_offer_the_latest_job_first_and_its_nodes(run, board):
    job, *others, _ = BOARDS[board]["templating"]["list"]
    starts = {name: recorded(name)[0].time for name in RECORDED.values()} | {run.live.job: run.live.start}
    assert run.live.options(job) == sorted(starts, key=starts.get, reverse=True)
    for variable in others:
        assert run.live.options(variable) == [run.otlp.spans[0].resource["host.name"]]


@pytest.mark.parametrize("board", BOARDS)
def test_a_finding_is_an_annotation_at_its_time_that_links_to_the_trace_of_the_hang(run, board):
    critical, warning, info = BOARDS[board]["annotations"]["list"]
    assert any(view.series(info) for view in run.views.values())
    for severity, annotation in {"critical": critical, "warning": warning}.items():
        [(labels, times)] = [e for e in run.live.series(annotation) if e[0]["grpo_finding_id"] == run.alarm["id"]]
        first = next(each for each in run.job.changes if (each["id"], each["severity"]) == (run.alarm["id"], severity))
        title, text = (
            re.sub(r"{{(\w+)}}", lambda match, labels=labels: labels[match[1]], annotation[key])
            for key in ("titleFormat", "textFormat")
        )
        assert (title, max(times)) == (first["summary"], pytest.approx(first["time"] * 1000, abs=1))
        trace_id = re.search(r'href="http://jaeger/trace/(\w+)"', text)[1]
        assert run.alarm["id"] in {span.attributes.get("grpo.finding.id") for span in run.otlp.trace(trace_id)}


def test_the_dashboards_point_at_the_culprit(run):
    assert {labels["grpo_rank"] for labels, _ in run.live.panel("gpus", "Collective lag", 1)} >= {"1"}
    timeline = run.live.panel("ranks", "What each rank is doing")
    waiter, culprit = ({STATES[int(value)] for value in values} for _, values in timeline)
    assert ("waiting" in waiter, {"reward", "stalled", "ended"} <= culprit) == (True, True)
    [row] = [labels for labels, _ in run.live.panel("overview", "Findings") if run.alarm["id"] in labels.values()]
    assert (row["grpo_finding_ranks"], row["grpo_finding_status"]) == ("1", "resolved")
    [(_, health)] = run.live.panel("overview", "Health")
    assert (max(health), health[-1]) == (3, 0)
    assert [alert["metric"]["grpo_finding_cause"] for alert in run.alerts] == [run.alarm["cause"]]


def test_prometheus_sees_the_job_end_and_its_last_step(run):
    [(_, states)] = run.live.panel("overview", "Job")
    assert (states[0], states[-1]) == (0, 1)
    [(_, updates)] = run.live.panel("learning", "Updates")
    assert updates[-1] == STEPS


def test_the_learning_signals_are_the_trainers_own(run):
    [log] = run.job.folder.glob("out/*/logging.jsonl")
    logged = [line for line in map(json.loads, log.read_text().splitlines()) if "grad_norm" in line]
    spans = [run.otlp.find(None, {"grpo.step": step, "grpo.rank": 0}) for step in range(1, STEPS + 1)]
    norms = [
        span.attributes["grpo.grad_norm"] for step in spans for span in step if "grpo.grad_norm" in span.attributes
    ]
    assert norms == pytest.approx([line["grad_norm"] for line in logged], rel=1e-3)
    [(_, shown)] = run.live.panel("learning", "Gradient norm")
    assert shown[-1] == pytest.approx(norms[-1])
    assert run.otlp.find("step 1")[0].attributes["grpo.groups"] == 2


def test_promtool_finds_no_fault_in_what_is_served(run):
    assert {promtool("check", "metrics", text=text) for text in run.texts} == {(0, "")}


def test_a_later_export_gives_the_spans_that_the_live_one_gave(run):
    with OtlpReceiver() as later:
        done = grpo_trace("export", run.job.run_dir, "--otlp-endpoint", later.url)
    assert done.returncode == 0, done.stderr
    assert {span.span_id: span for span in later.spans} == {span.span_id: span for span in run.otlp.spans}
    assert len(later.spans) == len(run.otlp.spans)
