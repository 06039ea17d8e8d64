"""Whatever a run directory holds, each command that reads it ends well, or with an error that names the cause."""

import contextlib
import json
import os
import pickle
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import zstandard

from grpo_trace.errors import GrpoTraceError
from grpo_trace.store.segments import SUFFIX, read_segment
from grpo_trace.ui.top.follower import Follower
from grpo_trace.ui.top.widgets import stack_of
from tests.fuzz.mangling import as_line, fuzzed, mangle_bytes, mangle_values, spelled_out
from tests.support.kept_runs import command, kept_jobs, run_dirs, strict_json
from tests.support.stored import RECORDINGS, store_recording


@contextlib.contextmanager
def some_job(chance, share_recorded=0.0):
    """The lab's recordings have no spans or evidence files, but every kind of finding."""
    with tempfile.TemporaryDirectory() as scratch:
        job = Path(scratch, "job")
        if chance.random() < share_recorded:
            small = sorted(path for path in RECORDINGS.iterdir() if path.stat().st_size < 22_000)
            store_recording(chance.choice(small).name.removesuffix(SUFFIX), job / "run-0")
        else:
            shutil.copytree(chance.choice(kept_jobs()), job)
        yield job


def files_of(job):
    return sorted(path for path in job.glob("run-*/**/*") if path.is_file())


def read_in_every_way(chance, job):
    directories, language = run_dirs(job), chance.choice(["en", "zh"])
    one = chance.choice(directories)
    for arguments in [
        ("report", *directories),
        ("report", *directories, "--html", job / "page.html"),
        ("top", one),
        ("diff", one, kept_jobs()[0] / "run-0"),
        ("export", *directories, "--perfetto", job / "trace.pb"),
        ("bundle", one, "-o", job / "bundle.zip"),
    ]:
        with contextlib.suppress(GrpoTraceError):
            assert command(*arguments, language=language)
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(job)):
        assert "Error at " not in command("list", job, language=language)
        strict_json(command("list", job, "--json"))
    with contextlib.suppress(GrpoTraceError):
        strict_json(command("diff", one, one, "--json"))
    with contextlib.suppress(GrpoTraceError):
        strict_json(command("report", *directories, "--json"))
        snapshot = Follower(one).refresh()
        assert all(stack_of(row, snapshot) for row in snapshot.rows)


def with_absurd_values(chance, path, changes):
    if path.name.endswith(SUFFIX):
        reports = mangle_values(chance, spelled_out(list(read_segment(path))), changes)
        return zstandard.compress(b"".join(map(as_line, reports)), 1)
    if path.parent.name == "recorder":
        return pickle.dumps(mangle_values(chance, [spelled_out(pickle.loads(path.read_bytes()))], changes)[0])
    if path.suffix in (".json", ".jsonl"):
        records = [json.loads(line) for line in path.read_text().split("\n") if line]
        return b"".join(map(as_line, mangle_values(chance, records, changes // 8 + 1)))
    return path.read_bytes()


@fuzzed(6)
def test_absurd_values_in_every_file(chance):
    with some_job(chance, share_recorded=0.3) as job:
        for path in files_of(job):
            if chance.random() < (0.02 if path.name == "run.json" else 0.9):
                path.write_bytes(with_absurd_values(chance, path, chance.choice([4, 15, 40])))
        read_in_every_way(chance, job)


@fuzzed(6)
def test_damaged_missing_and_misplaced_files(chance):
    with some_job(chance) as job:
        for path in files_of(job):
            if chance.random() > (0.05 if path.name == "run.json" else 0.6):
                continue
            data = path.read_bytes()
            path.unlink()
            match chance.choice(["bytes"] * 3 + ["text"] * 3 + ["empty", "gone", "folder", "link"]):
                case "text" if path.name.endswith(SUFFIX):
                    path.write_bytes(zstandard.compress(mangle_bytes(chance, _unpacked(data))))
                case "bytes" | "text":
                    path.write_bytes(mangle_bytes(chance, data))
                case "empty":
                    path.touch()
                case "folder":
                    path.mkdir()
                case "link":
                    path.symlink_to(chance.choice([path.name, "nowhere"]))
        read_in_every_way(chance, job)


@fuzzed(15)
def test_a_bad_report_costs_no_other_and_a_bad_observation_not_its_report(chance):
    with some_job(chance) as job:
        segment = chance.choice(sorted(job.glob(f"run-*/nodes/*/*{SUFFIX}")))
        reports, lines = list(read_segment(segment)), _unpacked(segment.read_bytes()).splitlines(keepends=True)
        place = chance.choice([place for place, report in enumerate(reports) if report.observations])
        bad = json.loads(lines[place])
        [(field, value)] = chance.sample([("time", None), ("time", 1e300), ("time", -1), ("type", 5)], 1)
        bad["observations"].insert(0, {**bad["observations"][0], field: value})
        lines[place] = as_line(bad)
        lines.insert(chance.randrange(len(lines)), chance.choice([b"{", b"[" * 5000, b"\xff", b'{"node":1}']) + b"\n")
        segment.write_bytes(zstandard.compress(b"".join(lines)))
        assert list(read_segment(segment)) == reports
        assert strict_json(command("report", *run_dirs(job), "--json"))["damaged"] == [str(segment)]


def _unpacked(data):
    return zstandard.ZstdDecompressor().decompressobj().decompress(data)
