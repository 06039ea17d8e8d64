import asyncio
import re
import time

from wcwidth import width

from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.store import layout
from grpo_trace.store.overview import write_overview
from grpo_trace.store.segments import SegmentWriter
from grpo_trace.ui.summary.run import summarise
from grpo_trace.ui.top import follower as following
from grpo_trace.ui.top import text as top_text
from grpo_trace.ui.top.app import Top
from grpo_trace.ui.top.follower import Follower, Tail
from grpo_trace.ui.top.snapshot import take_snapshot
from grpo_trace.ui.top.training import TrainingFigures
from grpo_trace_model import observations as seen
from grpo_trace_model.collectives import GroupProgress
from grpo_trace_model.findings import Location
from grpo_trace_model.gpu import GpuState
from grpo_trace_model.messages import Report
from grpo_trace_model.stacks import Frame
from tests.support.jobs import grpo_trace
from tests.support.stored_runs import START, Node, hung_job, stall


def rows(snapshot):
    return [re.split(r"\s{2,}", row.strip()) for row in top_text.table(snapshot.rows, snapshot)[1:]]


def screen(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


def watch(run_dir, scenario):
    async def main():
        follower = Follower(run_dir)
        app = Top("run", follower, follower.refresh(), every=0.1)
        async with app.run_test(size=(120, 24)) as pilot:

            async def shown(text):
                deadline = time.monotonic() + 90
                while text not in screen(app):
                    assert time.monotonic() < deadline, screen(app)
                    await pilot.pause(0.1)
                return screen(app)

            await scenario(pilot, shown)

    asyncio.run(main())


def test_without_a_terminal_it_prints_the_findings_and_then_the_ranks_of_all_nodes(tmp_path):
    _, node = hung_job(tmp_path, nodes=2, culprit=2, start=time.time() - 127 + 3600)  # its clock is ahead of ours
    gpu = GpuState("GPU-0", 0, utilization=99, memory_used=60 << 30, memory_total=80 << 30, temperature=61)
    pending = (GroupProgress("0", 88, 87),)
    node.write(
        seen.GpuSample(time=node.start + 127, gpu=gpu, ranks=(3,)),
        node.beat(3, 127, 60, step=6, phase="reward", collectives=pending),
    )
    result = grpo_trace("top", tmp_path)
    head, findings, table = result.stdout.split("\n\n")
    assert (result.returncode, result.stderr) == (0, "")
    assert head == f"{tmp_path}  LIVE\n4 ranks  ·  2 nodes  ·  step 6  ·  10 s per step  ·  4 in reward"
    assert findings.startswith("STALL  rank 2 has made no progress")
    assert [" ".join(row.split()) for row in table.splitlines()] == [
        "rank note step phase in phase no progress collective GPU node",
        "2 culprit 6 reward 60 s 60 s - - node-1",
        "0 waiting 6 reward 60 s 60 s - - node-0",
        "1 waiting 6 reward 60 s 60 s - - node-0",
        "3 waiting 6 reward 60 s 60 s #88 pending 0: 99% 60/80 GiB 61°C node-1",
    ]
    chinese = grpo_trace("top", tmp_path, "--lang", "zh").stdout.splitlines()[-5:]
    assert len({width(re.sub("(node-.|节点)$", "", row)) for row in chinese}) == 1


def test_outliers_come_first_before_any_finding(tmp_path):
    node = Node(tmp_path, ranks=range(10), world=12)
    usual = {"step": 7, "phase": "reward", "in_collective": True}
    node.write(node.beat(9, 50, **usual))
    node.write(
        *(node.beat(rank, 100, 8, **usual) for rank in range(6)),
        node.beat(6, 100, 8, step=7, phase="rollout"),
        node.beat(7, 100, 8, state="stopped", **usual),
        seen.ProcessEnded(time=START + 100, pid=node.pid(8), code=-9),
    )
    snapshot = Follower(tmp_path).refresh()
    notes = [["8", "SIGKILL"], ["9", "no report for 50 s"], ["7", "stopped"], ["6", "others wait"], ["0", "waiting"]]
    assert [row[:2] for row in rows(snapshot)[:5]] == notes
    assert "ranks 10-11 not seen from here" in top_text.totals(snapshot)


def test_the_time_in_a_phase_goes_on_while_it_makes_progress(tmp_path):
    node, follower = Node(tmp_path, ranks=[0]), Follower(tmp_path)
    for after, step, expected in ((10, 1, "<1 s"), (50, 1, "40 s"), (52, 2, "<1 s")):
        node.write(node.beat(0, after, step=step, phase="rollout"))
        assert rows(follower.refresh())[0][2:5] == ["rollout", expected, "<1 s"]


def test_a_run_is_waited_for_then_stale_then_live_by_its_own_clock_then_over(tmp_path):
    follower = Follower(layout.create(tmp_path))
    assert top_text.status(follower.refresh()).startswith("WAITING")
    node = Node(tmp_path, start=time.time() - 600)
    assert top_text.status(Follower(tmp_path).refresh()).startswith("STALE: no report for 10 min")
    node.write(node.beat(0, 2))
    assert top_text.status(follower.refresh()) == "LIVE"
    node.end(3, code=1)
    assert top_text.status(follower.refresh()).startswith("OVER: ended with exit code 1")


def test_a_restart_and_a_new_job_in_the_directory_each_begin_afresh(tmp_path, monkeypatch):
    monkeypatch.setattr(following, "_REOPEN_SECONDS", 0)
    [node], follower = hung_job(tmp_path), Follower(tmp_path)
    assert len(follower.refresh().rows) == 2
    node.write(seen.ProcessSeen(time=START + 200, pid=7, role="rank", command="train", rank=0, attempt=1))
    assert [row.process.pid for row in follower.refresh().rows] == [7]
    Node(tmp_path, "node-0", range(3), start=START + 300, job="next")
    snapshot = follower.refresh()
    assert (len(snapshot.rows), snapshot.findings) == (3, [])


def test_the_tail_gives_each_report_once_across_torn_writes_and_segments(tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    copy.mkdir()
    writer, reader, read = SegmentWriter(source, "job", segment_bytes=200), Tail(), []
    for sequence in range(30):
        writer.write(Report("node", sequence, START, ()))
    for segment in sorted(source.iterdir()):
        content = segment.read_bytes()
        for cut in [*range(0, len(content), 7), len(content)]:
            (copy / segment.name).write_bytes(content[:cut])
            read += reader.read(sorted(copy.iterdir()))
    assert len(list(copy.iterdir())) > 2
    assert [report.sequence for report in read] == list(range(30))


def test_of_a_backlog_only_who_is_who_and_the_end_are_decoded(tmp_path):
    node = Node(tmp_path)
    for after in range(500):
        node.write(node.beat(0, after))
    sequences = [report.sequence for report in Tail().read(sorted(tmp_path.glob("nodes/*/*.zst")))]
    assert sequences == [0, 1, *range(382, 502)]


def test_a_rank_that_restarted_in_a_segment_that_is_gone_is_known_by_its_digests(tmp_path):
    node = Node(tmp_path, ranks=[0])
    digest = seen.StepDigest(time=START + 9, pid=7, rank=0, attempt=1, step=4, start=START + 8, phases=())
    node.write(digest, seen.Heartbeat(time=START + 10, pid=7, silence=0, step=5, phase="rollout"))
    assert rows(Follower(tmp_path).refresh())[0][:3] == ["0", "5", "rollout"]
    assert [(rank.last_step, rank.last_phase) for rank in summarise([tmp_path]).ranks] == [(5, "rollout")]


def test_nodes_that_share_no_folder_are_seen_through_the_hubs_overview(tmp_path):
    node = Node(tmp_path, ranks=[0], world=2)
    far = seen.ProcessSeen(time=START, pid=100, role="rank", command="train", rank=1)
    write_overview(tmp_path, [Report("far", 0, START + 5, (far, node.beat(0, 5, step=3, phase="rollout")))])
    assert rows(Follower(tmp_path).refresh())[1] == ["1", "3", "rollout", "<1 s", "<1 s", "-", "far"]
    Node(tmp_path, ranks=[0], start=START + 300, job="next")
    assert len(Follower(tmp_path).refresh().rows) == 1


def test_of_many_nodes_only_the_inspected_one_is_read_while_the_overview_is_fresh(tmp_path, monkeypatch):
    monkeypatch.setattr(following, "_NODES_FOLLOWED", 1)
    nodes = hung_job(tmp_path, nodes=2, per_node=1, start=time.time() - 127)

    def phases(heard, inspected=None):
        reports = []
        for rank, node in enumerate(nodes):
            identity = seen.ProcessSeen(time=node.start, pid=100, role="rank", command="train", rank=rank)
            reports.append(Report(node.name, 0, node.start + heard, (identity, node.beat(rank, heard, phase="log"))))
        write_overview(tmp_path, reports)
        follower = Follower(tmp_path)
        follower.inspected = inspected
        return {row.rank: row.process.heartbeat.phase for row in follower.refresh().rows}

    assert phases(heard=600) == {0: "log", 1: "log"}
    assert phases(heard=600, inspected="node-1") == {0: "log", 1: "reward"}
    assert phases(heard=1) == {0: "reward", 1: "reward"}


def test_a_hang_appears_on_top_and_a_key_opens_the_culprits_stack(tmp_path):
    node = Node(tmp_path, ranks=range(300), start=time.time())

    async def scenario(pilot, shown):
        await shown("No alarm so far.")
        node.hang(207, step=3)
        stall(tmp_path, 207, range(300), 3)
        text = await shown("207  culprit")
        assert text.index("STALL") < text.index("207  culprit") < text.index("0  waiting")
        await pilot.press("enter")
        assert re.search(r"> score  /job/reward.py:41 *\n +reply = post\(url\)", await shown("rank 207, process"))
        await pilot.press("escape", "end")
        await shown("299  waiting")
        await pilot.press("s")
        await shown("is waiting in a collective")
        await pilot.press("escape", "o", "home")
        assert "207  culprit" not in await shown("   0  waiting")
        await pilot.resize_terminal(40, 24)
        assert "collective" not in await shown("rank  note")
        await pilot.press("right", "right")
        await shown("collective")
        await pilot.press("q")
        assert pilot.app.return_code == 0

    watch(tmp_path, scenario)


def test_text_from_the_job_stays_text(tmp_path):
    hostile = "[bold]x[/nope][@click=quit]\x1b[2J\u202e\n"
    node = Node(tmp_path, ranks=[0])
    node.write(node.beat(0, 1, phase=hostile), node.sample(0, 1, (Frame(hostile, 1, hostile),), source=hostile))
    stall(tmp_path, 0, [], 1, source=hostile, location=Location(hostile, 1, "score"))
    inert = r"[bold]x[/nope][@click=quit]\x1b[2J\u202e"
    assert top_text.render("run", Follower(tmp_path).refresh()).count(inert) == 4

    async def scenario(pilot, shown):
        assert (await shown("culprit")).count(inert) == 4
        await pilot.press("enter")
        assert (await shown("process 100")).count(inert) == 3

    watch(tmp_path, scenario)


def test_a_large_job_is_not_stale_between_two_of_its_overviews():
    def is_stale(ranks, age):
        job = JobState(keeps_history=False)
        for rank in range(ranks):
            job.observe("node", seen.ProcessSeen(time=START, pid=rank, role="rank", command="train", rank=rank))
        return take_snapshot(job, [], [], START + age, TrainingFigures()).status == "stale"

    assert [is_stale(8, 14), is_stale(8, 21), is_stale(10_000, 21), is_stale(10_000, 41)] == [False, True, False, True]
    assert is_stale(1000, 21)
