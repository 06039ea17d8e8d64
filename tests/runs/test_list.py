import os
import shutil
import time
from pathlib import Path

import pytest

from grpo_trace.cli import list as list_command
from grpo_trace.errors import RunDirectoryError
from grpo_trace.store import catalog, glance, layout
from grpo_trace.ui import listing_cache
from tests.runs.made import OLDER, RUNS, answer_of, output_of, trained
from tests.support.jobs import grpo_trace
from tests.support.language import in_language
from tests.support.stored_runs import stall


def rows(*folder):
    return {row["id"]: row for row in answer_of("list", *folder)["runs"]}


@pytest.fixture
def every_kind():
    yesterday = time.time() - 86400
    trained("finished", start=yesterday)
    trained("failed", start=yesterday + 1, code=3)
    trained("stale", start=yesterday + 2, code=None)
    stall(trained("hung", start=yesterday + 3, code=-9), 1, [0], 6, id="ofhung-1", cause="scorer_silent")
    (trained("damaged", start=yesterday + 4) / "findings.jsonl").write_text("?\n")
    trained("running", start=time.time() + 600, code=None, name="two\nlines\x1b[2J")
    layout.create(RUNS / "empty")
    (layout.create(RUNS / "newer") / "run.json").write_text('{"format": 99}')
    (RUNS / "notes").mkdir()


def test_each_run_has_its_state_and_none_gives_false_comfort(every_kind):
    listed = rows()
    assert {name: row["state"] for name, row in listed.items()} == {
        **{name: name for name in ("finished", "failed", "stale", "running", "empty")},
        "hung": "failed",
        "damaged": "finished",
        "newer": "unreadable",
    }
    assert [name for name in listed if name not in ("empty", "newer")][::5] == ["running", "finished"]
    assert (listed["damaged"]["steps"], listed["damaged"]["step_seconds"]) == (None, None)
    text = output_of("list")
    lines = {line.split()[0]: line for line in text.splitlines() if line}
    assert {name for name, line in lines.items() if "no alarm" in line} == {"finished", "running"}
    assert "STALL scorer_silent at step 6" in lines["hung"]
    assert "two\\nlines\\x1b[2J" in lines["running"]
    assert "upgrade grpo-trace" in text
    with in_language("zh"):
        assert "已完成" in output_of("list")


def test_a_run_without_ranks_is_not_called_free_of_alarms():
    assert grpo_trace("--", "true", cwd=Path.cwd()).returncode == 0
    assert output_of("list").endswith("not known: no training process was seen\n")


def test_an_upgrade_outdates_the_kept_rows(monkeypatch):
    trained("finished")
    [entry] = catalog.entries_below(RUNS)
    before = listing_cache.key_of(entry)
    monkeypatch.setattr(listing_cache, "_installed_at", lambda: 0)
    assert listing_cache.key_of(entry) != before


@pytest.mark.parametrize("name", ["crash", "swift-stall", "two-nodes"])
def test_the_figures_of_an_older_run_are_its_reports(name):
    [row] = rows(OLDER / name).values()
    report = answer_of("report", *row["run"])
    assert len(row["run"]) == len(report["nodes"])
    assert (row["steps"], row["step_seconds"]) == (report["steps"], report["times"][0]["seconds"])
    assert row["reward"] == (report["learning"]["reward"] or {}).get("mean")
    assert row["verdict"] == report["findings"][0]["summary"]


def test_a_run_is_read_again_only_if_it_may_have_changed(every_kind, monkeypatch, tmp_path):
    first, read = rows(), []
    monkeypatch.setattr(
        list_command, "_read", lambda entries, real=list_command._read: read.extend(entries) or real(entries)
    )
    assert rows() == first
    assert {entry.id for entry in read} == {"running", "empty", "newer"}
    [cache] = (tmp_path / "cache").rglob("*.json")
    assert first["hung"]["verdict"] not in cache.read_text()
    stall(RUNS / "finished", 1, [0], 2, id="offinished-1")
    assert rows()["finished"]["findings"]
    cache.write_text("{")
    assert rows()["failed"] == first["failed"]


def test_of_a_large_run_the_start_and_the_end_are_read(monkeypatch):
    trained("large", steps=300, code=3, name="long")
    monkeypatch.setattr(glance, "MOST_BYTES_READ", 100)
    monkeypatch.setattr(glance, "_END_BYTES", 100)
    row = rows()["large"]
    assert (row["name"], row["partial"], row["steps"], row["step_seconds"]) == ("long", True, 300, 10)
    assert (row["exit_code"], row["learning"]) == (3, None)
    assert row["reward"] > 2.6
    assert "~10 s" in output_of("list")
    assert answer_of("report", "long")["steps"] == 300


def test_copies_of_a_run_are_not_its_nodes_and_nested_runs_are_found(tmp_path):
    for name in ("a/run", "b/grpo-trace-runs/0101"):
        shutil.copytree(OLDER / "crash" / "run-0", tmp_path / "experiments" / name)
    assert set(rows("experiments")) == {"a/run", "b/grpo-trace-runs/0101"}


def test_another_users_run_is_listed_as_unreadable(monkeypatch):
    closed = RUNS / "theirs"
    closed.mkdir(parents=True)
    trained("ours")
    # No mode keeps root out.
    monkeypatch.setattr(os, "access", lambda path, mode: path != closed)
    assert {name: row["state"] for name, row in rows().items()} == {"ours": "finished", "theirs": "unreadable"}


def test_no_run_is_no_error_but_a_missing_folder_is():
    assert (output_of("list"), rows()) == ("There is no run in grpo-trace-runs.\n", {})
    with pytest.raises(RunDirectoryError, match="cannot list nowhere"):
        rows("nowhere")
