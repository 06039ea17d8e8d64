"""Makes the run directories in tests/data/runs, by running real jobs under the real command.

    python -m tests.store.make_kept_runs [NAME...]     run the jobs, for a format that has not been released yet
    python -m tests.store.make_kept_runs --expected    write only what is kept beside the runs

Runs of a released format are never made again: later releases must open those very bytes.
"""

import argparse
import json
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import zstandard

from grpo_trace.i18n.catalog import templates
from grpo_trace.store import layout
from grpo_trace.store.findings import CHECKSUMS, read_changes, write_findings
from grpo_trace.store.segments import SUFFIX
from lab import runner
from lab.cluster import TwoNodes
from lab.recording import anonymous
from lab.scenarios import SCENARIOS
from lab.swift_job import MODELS_VARIABLE
from tests.support.kept_runs import KEPT, KEYS, NOT_STORED, expected_of, gaps_of, run_dirs

_JOBS = {
    "swift-stall": (replace(SCENARIOS["scorer-silent"], stall_after=15), None),
    "two-nodes": (SCENARIOS["other-operation"], TwoNodes()),
    "crash": (SCENARIOS["exception"], None),
    "ray-stall": (SCENARIOS["ray-scorer"], None),
    "swift-described": (replace(SCENARIOS["scorer-silent"], stall_after=15), None),
    "gpu-fault": (SCENARIOS["gpu-xid"], None),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(_JOBS))
    parser.add_argument("--expected", action="store_true")
    options = parser.parse_args()
    folder = KEPT / f"format-{layout.FORMAT_VERSION}"
    for name in options.names:
        if not options.expected:
            _make(name, folder / name)
        _write(folder / name / "expected.json", expected_of(run_dirs(folder / name)))
    known = json.loads(KEYS.read_text()) if KEYS.exists() else {}
    stored = {key: gaps_of(text) for key, text in templates("en").items() if not key.startswith(NOT_STORED)}
    lines = (f" {json.dumps(key)}: {json.dumps(gaps)}" for key, gaps in sorted((stored | known).items()))
    KEYS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _make(name, target):
    scenario, nodes = _JOBS[name]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault(MODELS_VARIABLE, scratch)
        work = Path(scratch, "work")
        outcome = runner.run(scenario, work, work / "run", scenario.stall_after, nodes=nodes)
        shutil.rmtree(target, ignore_errors=True)
        for number, run_dir in enumerate(outcome.run_dirs):
            _copy(run_dir, target / f"run-{number}", work)


def _copy(run_dir, target, work):
    for path in (path for path in run_dir.rglob("*") if path.is_file()):
        parts = path.relative_to(run_dir).parts
        copy = target.joinpath(*(("nodes", "node", *parts[2:]) if parts[0] == "nodes" else parts))
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.parent.name == "recorder":
            shutil.copyfile(path, copy)
        elif path.name.endswith(SUFFIX):
            text = zstandard.ZstdDecompressor().decompressobj().decompress(path.read_bytes()).decode()
            copy.write_bytes(_in_blocks(anonymous(text, work).encode()))
        else:
            copy.write_text(anonymous(path.read_text(), work))
    (target / CHECKSUMS).unlink()  # they are of the lines with this machine's paths
    write_findings(target, read_changes(target), is_damaged=False)


def _in_blocks(text):
    """A block for each report, as the agent writes them."""
    stream = zstandard.ZstdCompressor(level=19, write_checksum=True).compressobj()
    lines = text.splitlines(keepends=True)
    blocks = [stream.compress(line) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) for line in lines]
    return b"".join(blocks) + stream.flush()


def _write(path, content):
    path.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
