import pickle

import msgspec
import pytest

from grpo_trace.bundle import prompts
from grpo_trace.bundle.copying import copy_scrubbed
from grpo_trace.bundle.markdown import markdown
from grpo_trace.bundle.scrubbing import Scrubber
from grpo_trace.hub.hub import replay
from grpo_trace.report.summary import summarise
from grpo_trace.store.findings import read_findings
from grpo_trace.store.run import open_run
from tests.support.stored import store_recording


@pytest.mark.parametrize(
    ("words", "left"),
    [
        ("swift|rlhf|--system|Think|--beta|0.04", "swift|rlhf|--system|[removed]|--beta|0.04"),
        ("--system|You|are|a=tutor|--seed|1", "--system|[removed]|[removed]|[removed]|--seed|1"),
        ("--response_prefix=<think>|x.py", "--response_prefix=[removed]|x.py"),
        ("env|JUDGE_PROMPT=grade|NCCL_DEBUG=INFO", "env|JUDGE_PROMPT=[removed]|NCCL_DEBUG=INFO"),
        ("judge.py|What is 2+2?|请回答", "judge.py|[removed]|[removed]"),
        ("bash|-lc|train|now", "bash|-lc|[removed]|now"),
        ("--log_completions|true|--max_completion_length|512|--dataset|/data/数学.jsonl", None),
        ('--model|Qwen/Qwen3-8B|--model_kwargs|{"fps": 2, "max": 3}', None),
    ],
)
def test_a_command_keeps_its_settings_and_loses_its_prompts(words, left):
    assert "|".join(prompts.of_arguments(words.split("|"))) == (left or words)


@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("python -u -m torch.distributed.run --system Be brief", "python -u -m torch.distributed.run [removed]"),
        ("python -c solve.py", "python -c [removed]"),
        ("python -u train.py", "python -u train.py"),
    ],
)
def test_a_command_without_its_quotes_keeps_only_the_program(line, left):
    assert prompts.of_command_line(line) == left


@pytest.mark.parametrize(
    ("line", "left"),
    [
        ('ask("It\'s \\"so\\" # here", n=1)  # why', 'ask("...", n=1)'),
        ('ask(f"""You are', 'ask(f"""...'),
        ("Grade this answer: {answer()}", "[removed]"),
        ("async with lock as held, x if not y else z:", "async with lock as held, x if not y else z:"),
        ("请回答 {question()}", "[removed]"),
        ("reply = requests.post(url, json=batch)", "reply = requests.post(url, json=batch)"),
    ],
)
def test_a_source_line_loses_its_strings_and_its_comment(line, left):
    assert prompts.of_source(line) == left


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("/cluster/u/al/x.py:/cluster/u/al", "~/x.py:~"),
        ("/cluster/u/alan/x.py", "/cluster/u/alan/x.py"),
        ("file:///home/bo/x /mnt/home2/cy/y /root/z", "file://~/x /mnt/~/y ~/z"),
        ("/data/root/z /rootfs", "/data/root/z /rootfs"),
    ],
)
def test_a_home_is_removed_whoever_recorded_the_run(monkeypatch, text, left):
    monkeypatch.setenv("HOME", "/cluster/u/al/")
    assert Scrubber().text(text) == left


def test_a_field_that_is_new_to_the_scrubber_is_private():
    scrubber = Scrubber()
    settings = {"settings": [["system", "Terse"], ["hub_token", "abc"], ["beta", "0.04"]]}
    assert scrubber.record(settings) == {"settings": [("system", "[removed]"), ("hub_token", "***"), ("beta", "0.04")]}
    record = {"sample": ["a whole answer"], "won": "Terse", "prompt": "hi", "password": "x", "odd one": "bf16"}
    assert scrubber.record(record) == {
        "sample": ["[removed]"],
        "won": "[removed]",
        "prompt": "[removed]",
        "password": "***",
        "[removed]": "bf16",
    }


def test_a_fault_of_ours_keeps_its_place_but_not_what_it_quotes():
    notice = {"topic": "hook_off", "detail": "swift:score: KeyError: answer"}
    assert Scrubber().record(notice)["detail"] == "swift:score: KeyError: [removed]"


@pytest.mark.parametrize(
    "name", ["collective-timeout", "fewer-batches", "device-assert", "decoder-crashes", "start-up-hang", "gpu-slowdown"]
)
def test_a_scrubbed_run_replays_to_the_same_findings(tmp_path, name):
    def essence(findings):
        latest = {finding.id: finding for finding in findings}.values()
        return [(each.cause, each.ranks, each.waiting, each.summary, each.advice, each.ruled_out) for each in latest]

    run = store_recording(name, tmp_path / "run")
    assert copy_scrubbed(run, tmp_path / "copy") == []
    replayed = replay("job", open_run([tmp_path / "copy"]).reports())
    assert essence(replayed) == essence(read_findings(tmp_path / "copy")) == essence(read_findings(run))


def test_what_cannot_be_checked_is_left_out_and_no_pickle_is_run(run, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    recorder = run / "nodes/node/evidence/job-1/recorder"
    recorder.mkdir(parents=True)
    (recorder / "rank_0").write_bytes(pickle.dumps({"entries": [{"frames": [{"filename": "/home/al/x.py"}]}]}))
    (recorder / "rank_1").write_bytes(pickle.dumps(Touch()))
    (recorder / "rank_2").write_bytes(b"\x80\x04K\x01K\x02a.")  # appends to a number
    (recorder.parent / "notes.log").write_text("mine")
    (run / "args.json").write_text("{}")
    (recorder.parent / "stacks.txt").symlink_to(run / "args.json")
    left_out = copy_scrubbed(run, copy := tmp_path / "copy")
    assert sorted(path.name for path in left_out) == ["notes.log", "rank_1", "rank_2", "stacks.txt"]
    assert pickle.loads(next(copy.rglob("rank_0")).read_bytes()) == {"entries": [{"frames": [{"filename": "~/x.py"}]}]}
    assert not (copy / "args.json").exists()
    assert not (tmp_path / "ran").exists()


def test_damage_to_the_run_is_still_told_of_its_copy(run, tmp_path):
    (run / "findings.jsonl").write_text("not JSON\n")
    next(run.rglob("*.zst")).write_bytes(b"not Zstandard")
    copy_scrubbed(run, tmp_path / "copy")
    assert len(summarise([tmp_path / "copy"]).damaged) == 2


def test_text_from_the_job_cannot_leave_its_code_block(run):
    summary = summarise([run])
    summary.findings[0] = msgspec.structs.replace(summary.findings[0], source="x\n````\n<img src=y>\x1b[2J")
    text = markdown(summary, "a`b.zip")
    assert [line for line in text.splitlines() if line.startswith("`````")] == ["`````text", "`````"] * 2
    assert "\x1b" not in text
    assert "`grpo-trace report a_b.zip`" in text


def test_a_messages_value_that_is_named_key_is_not_taken_for_a_message():
    scrubbed = Scrubber().record({"key": "crash.summary", "values": {"key": "what is two and two"}})
    assert (scrubbed["values"].keys(), "two" in scrubbed["values"]["key"]) == ({"key"}, False)
