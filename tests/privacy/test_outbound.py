"""The filter, on the lab's recordings and on the runs that the first release stored."""

import json
import random
import stat
import zipfile

import msgspec
import pytest
import zstandard
from msgspec.structs import replace

from grpo_trace.cli.bundling.packing import pack
from grpo_trace.privacy.outbound import Outbound
from grpo_trace.store import layout
from grpo_trace_model.base import Record
from grpo_trace_model.findings import Message, Wording
from grpo_trace_model.messages import decode_report
from grpo_trace_probe.integrations.known_options import TRAINER_OPTIONS
from lab.recording import replay
from tests.support.kept_runs import command, kept_jobs, run_dirs
from tests.support.recorded import recorded, store
from tests.support.stored import RECORDINGS

# The largest only repeat the same records.
ALL = sorted(path.name.partition(".")[0] for path in RECORDINGS.glob("*.zst") if path.stat().st_size < 60_000)
SOME = random.Random(0).sample(ALL, 12)
FORMS = ["say {}", "{} is right", "'{}'", "a: {} {}", "答案 {}\n", "x = '{}'"]
# Where one word may be a name from the code or the machine, a marker with a space is planted. Elsewhere any is.
ANY_FORM = {"message", "text", "phase", "endpoint", "url", "request", "path", "files", "thread", "description"}
# These hold the machine's own description, a file of the code, or a name that a record's reader parses.
NOT_THE_JOBS = {"type", "key", "host", "gpu", "driver", "job", "node", "id", "group", "system", "kernel", "software"}
# A closed set of our own words.
NOT_THE_JOBS.add("restart_helps")


def planted(value, field, chance):
    """In JSON form, with a marker in about every third string."""
    if field in NOT_THE_JOBS:
        return value
    if field == "flags" and isinstance(value, dict):  # a known option's value is kept
        return {name: each if name in TRAINER_OPTIONS else planted(each, "", chance) for name, each in value.items()}
    if isinstance(value, dict):
        return {name: planted(each, name, chance) for name, each in value.items()}
    if field == "settings" and isinstance(value, tuple):  # a known option's value is kept
        return [(name, each if name in TRAINER_OPTIONS else planted(each, "", chance)) for name, each in value]
    if isinstance(value, list | tuple):
        return [planted(each, field, chance) for each in value]
    if not isinstance(value, str) or chance.random() > 0.3:
        return value
    forms = [*FORMS, "{}", value.replace("{", "").replace("}", "") + "/{}"] if field in ANY_FORM else FORMS
    if field in ("source", "sources", "name"):  # outside a string, a word there is code
        forms = ["ask('{}')", "x = f'{} {}'  # {}", "say {} to {}"]
    return chance.choice(forms[:1] if field == "command" else forms).replace("{}", "MKword1234")


def markers_in(record):
    return [before[-80:] for before in msgspec.json.encode(record).split(b"MKword")[:-1]]


@pytest.mark.parametrize("name", SOME)
def test_a_marker_in_any_string_of_a_run_does_not_leave(name):
    chance, outbound, reports = random.Random(name), Outbound(), recorded(name)
    count = 0
    for report in reports:
        marked = decode_report(msgspec.json.encode(planted(msgspec.to_builtins(report), "", chance)))
        count += len(markers_in(marked))
        assert markers_in(outbound.public(marked)) == []
    for finding in replay("job", reports):
        fields = msgspec.to_builtins(finding)
        closed = {name: fields[name] for name in ("status", "severity", "kind")}
        marked = msgspec.convert(planted(fields, "", chance) | closed, type(finding))
        assert markers_in(outbound.public(marked)) == []
    assert count


@pytest.mark.parametrize("name", ALL)
def test_a_finding_loses_nothing_but_the_jobs_text(name):
    """If this fails for a new rule, list its field in `privacy/rules.py`."""

    def losses(before, after, field):
        if isinstance(before, dict):
            assert list(before) == list(after)
            return [loss for key in before for loss in losses(before[key], after[key], key)]
        if isinstance(before, list | tuple):
            return [loss for pair in zip(before, after, strict=True) for loss in losses(*pair, field)]
        may_differ = field in ("text", "message", "source", "command", "stack", "why", "advice", "ruled_out")
        return [(field, before)] if before != after and not may_differ and "<text:" not in str(after) else []

    outbound, reports = Outbound(), recorded(name)
    for observation in (each for report in reports for each in report.observations):
        outbound.learn(observation)
    for finding in {each.id: each for each in replay("job", reports)}.values():
        public = outbound.public(finding)
        assert losses(msgspec.to_builtins(finding), msgspec.to_builtins(public), "") == []


def test_a_new_field_value_or_message_is_private():
    class Later(Record, frozen=True):
        sample: str
        state: str
        more: dict[str, tuple[object, ...]]

    later = Outbound().public(Later("MKword", "sleeping", {"MKword": (1.5, "MKword", b"MKword")}))
    assert (markers_in(later), later.state, next(iter(later.more.values()))[0]) == ([], "sleeping", 1.5)
    finding = list(replay("job", recorded("device-assert")))[-1]
    unknown = Message("later.release", {"sample": "MKword"})
    said = Wording(unknown, (unknown, Message("crash.raised", {"type": "KeyError", "sample": "MKword"})))
    public = Outbound().public(replace(finding, summary="MKword", wording=said, evidence={"sample": {"MKword"}}))
    assert (markers_in(public), public.summary, public.ranks) == ([], finding.cause, finding.ranks)


def test_a_hub_that_has_seen_no_files_hides_a_childs_script_but_not_a_workers():
    def place(name):
        finding = next(each for each in replay("job", recorded(name)) if each.kind == "stall" and each.location)
        for link in finding.evidence["chain"]:
            link["stack"] = [frame.replace("<string>", "/work/MKword.py") for frame in link["stack"]]
        public = Outbound().public(finding)
        assert markers_in(public) == []
        return public.location == finding.location, "/work/" in str(finding.evidence)

    assert place("sandbox") == (True, True)
    assert place("decoder-hangs")[0]


def test_keep_text_changes_nothing():
    finding = list(replay("job", recorded("device-assert")))[-1]
    assert Outbound(keep_text=True).public(finding) == finding != Outbound().public(finding)


@pytest.mark.parametrize("job", kept_jobs(), ids=lambda job: job.name)
def test_a_bundle_of_an_earlier_releases_run_reports_the_same_findings(job, tmp_path):
    def essence(run):
        findings = json.loads(command("report", run, "--json"))["findings"]
        return [[each[name] for name in ("id", "cause", "ranks", "location", "summary")] for each in findings]

    for run_dir in run_dirs(job):
        assert pack(run_dir, bundle := tmp_path / f"{run_dir.name}.zip").left_out == []
        assert essence(bundle) == essence(run_dir) != []


def test_a_bundle_hashes_the_values_that_an_earlier_release_stored(tmp_path):
    job = msgspec.json.encode(recorded("other-learning-rate"))
    job = job.replace(b'"--lr"', b'"--template"').replace(b'"0.1"', b'"MKword1"').replace(b'"0.01"', b'"MKword2"')
    reports = [decode_report(each) for each in msgspec.json.decode(job, type=list[msgspec.Raw])]
    findings = list(replay("job", reports))
    assert markers_in(findings)
    pack(store(tmp_path / "run", "job", reports, findings), tmp_path / "bundle.zip")
    with zipfile.ZipFile(tmp_path / "bundle.zip") as archive:
        for name in archive.namelist():
            data = archive.read(name)
            data = zstandard.ZstdDecompressor().decompressobj().decompress(data) if name.endswith(".zst") else data
            assert b"MKword" not in data, name
        assert "template is <text:7:" in " ".join(archive.read("run/SUMMARY.md").decode().split())


def test_a_run_directory_is_its_owners_alone_unless_the_user_made_it(tmp_path, monkeypatch):
    def rights(path):
        return stat.S_IMODE(path.stat().st_mode)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o750)
    default, named, shared = (layout.create(each) for each in (None, tmp_path / "out/run", tmp_path / "shared"))
    layout.initialise(tmp_path / "made-again")
    assert {rights(path) for path in (default, default.parent, named, tmp_path / "made-again")} == {0o700}
    assert rights(shared) == 0o750
