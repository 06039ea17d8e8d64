import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugin_util import markdown_to_safe_html

from grpo_trace.privacy.outbound import Outbound
from grpo_trace.sinks.tensorboard import EventFile, TensorBoard
from grpo_trace.ui.summary.run import summarise
from grpo_trace_model.observations import ProcessSeen
from lab.recording import recorded_reports, replay
from tests.export.records import STALL
from tests.support.recorded import store
from tests.support.tensorboard import read_events, scalars, texts

DATA = Path(__file__).parents[1] / "data"
EVALUATING = DATA / "lab/swift-maps-evaluates-saves.jsonl.zst"


def write(folder, records, keep_text=False):
    problems, outbound = [], Outbound(keep_text)
    board = TensorBoard(folder, outbound, problems.append)
    for record in records:
        outbound.learn(record)
        board.put(record)
    board.close(30)
    return problems


def observations(reports):
    return [each for report in reports for each in report.observations]


@pytest.mark.parametrize("recording", [EVALUATING, DATA / "controllers/verl-faults.jsonl.zst"], ids=["swift", "verl"])
def test_the_times_are_those_of_the_report(tmp_path, recording):
    reports = recorded_reports(recording)
    assert write(tmp_path / "events", observations(reports)) == []
    store(tmp_path / "run", "job", reports, replay("job", reports))
    events, times = read_events(tmp_path / "events"), summarise([tmp_path / "run"]).times[0]
    prefix = f"{times.role}." if times.role else ""
    expected = {f"phase_seconds/{each.phase}": each.by_step for each in times.phases} | {"step_seconds": times.by_step}
    assert {"phase_seconds/rollout", "phase_seconds/evaluate"} <= expected.keys()
    for tag, by_step in expected.items():
        written = scalars(events, prefix + tag)
        assert {step: written[step] for step in by_step} == pytest.approx(by_step, abs=1e-3), tag
    assert not [tag for tag in events.Tags()["scalars"] if "shutdown" in tag]


def test_a_node_without_rank_0_writes_nothing(tmp_path):
    seen = [each for each in observations(recorded_reports(EVALUATING)) if getattr(each, "rank", 0) == 1]
    assert any(isinstance(each, ProcessSeen) for each in seen)
    assert (write(tmp_path / "events", [*seen, STALL]), (tmp_path / "events").exists()) == ([], False)


def test_a_finding_is_written_when_its_grade_changes(tmp_path):
    note = replace(STALL, severity="info")
    write(tmp_path, [note, STALL, replace(STALL, time=STALL.time + 1), replace(STALL, status="resolved")])
    events = read_events(tmp_path)
    assert [text.split("  ")[2] for text in texts(events, "notes") + texts(events, "alarms")] == [
        *("SLOW", "STALL", "STALL (resolved)")
    ]
    assert [each.value for each in events.Scalars("open_alarms")] == [0, 1, 0]
    assert {each.step for each in events.Tensors("alarms")} == {STALL.step}


def test_the_jobs_text_is_left_out_or_stays_text(tmp_path):
    finding = replace(STALL, source='ask("my prompt\n\n# [click](http://x) <b>")')
    write(tmp_path / "default", [finding])
    assert "my prompt" not in texts(read_events(tmp_path / "default"), "alarms")[0]
    write(tmp_path / "kept", [finding], keep_text=True)
    page = markdown_to_safe_html(texts(read_events(tmp_path / "kept"), "alarms")[0])
    assert ("my prompt" in page, [tag for tag in ("<a", "<b>", "<h1") if tag in page]) == (True, [])


def test_a_folder_that_the_job_clears_gets_a_whole_new_file(tmp_path):
    file = EventFile(tmp_path / "events")
    for step in (1, 2, 3):
        file.append(Event(step=step, summary=Summary(value=[Summary.Value(tag="x", simple_value=step)])))
        if step == 1:
            shutil.rmtree(tmp_path / "events")
    events = read_events(tmp_path / "events")
    assert (events.file_version, scalars(events, "x")) == (2, {2: 2, 3: 3})


def test_a_folder_that_cannot_be_written_is_told(tmp_path):
    (tmp_path / "file").touch()
    assert set(write(tmp_path / "file" / "events", [STALL])) == {"Not a directory"}
