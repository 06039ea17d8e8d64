"""Secrets reach no file, endpoint or line of ours, and the job's text cannot drive the terminal."""

import sys

import zstandard

from tests.support.jobs import STALL_AFTER, grpo_trace
from tests.support.otlp import OtlpReceiver
from tests.support.webhook import WebhookReceiver

SECRET = "hunter2marker"
SCRIPT = f"""
import logging, os, urllib.request
logging.warning("the completion was {SECRET}")
url = os.environ["SCORER_URL"] + "?key={SECRET}"
request = urllib.request.Request(url, os.path.abspath("hang").encode(), {{"Authorization": "Bearer {SECRET}"}})
password = "{SECRET}"; urllib.request.urlopen(request)
raise ValueError("\\x1b[2J\\x07\\u202e\\rno route to https://me:{SECRET}@localhost/v1?sig={SECRET}, api_key={SECRET}")
"""
QUIET = ["sh", "-c", 'exec "$@" 2>/dev/null', "sh"]


def contents(path):
    data = path.read_bytes()
    return zstandard.ZstdDecompressor().decompressobj().decompress(data) if path.suffix == ".zst" else data


def test_a_secret_stays_with_the_job_and_its_control_characters_are_inert(jobs, tmp_path):
    script = tmp_path / "train\x1b[31m.py"
    script.write_text(SCRIPT)
    flags = ["--hub_token", SECRET, f"--api-key={SECRET}", "--url", f"https://me:{SECRET}@localhost/?k={SECRET}"]
    variables = {
        "HF_TOKEN": SECRET,
        "NCCL_AUTH_TOKEN": SECRET,
        "VLLM_API_KEY": SECRET,
        "https_proxy": f"http://me:{SECRET}@127.0.0.1:9",
        "NCCL_DEBUG": "\x1b]0;title\x07",
    }
    with OtlpReceiver() as otlp, WebhookReceiver(replies=[(403, {}, b"")]) as webhook:
        options = ["--webhook", f"{webhook.url}/{SECRET}", "--otlp-endpoint", f"{otlp.url}?token={SECRET}"]
        (tmp_path / "job").mkdir()
        (tmp_path / "job" / "hang").touch()
        job = jobs([*QUIET, sys.executable, script, *flags], *STALL_AFTER, *options, variables=variables)
        job.wait_for_alarm(kind="stall")
        in_flight = [path.read_bytes() for path in job.runtime.rglob("*") if path.is_file()]
        job.release()
        assert job.finish() == 1
    assert [alarm["kind"] for alarm in job.alarms] == ["stall", "crash"]
    assert otlp.spans
    shown = [job.stderr, grpo_trace("report", job.run_dir).stdout, grpo_trace("report", job.run_dir, "--json").stdout]
    stored = [contents(path) for path in job.run_dir.rglob("*") if path.is_file()]
    sent = [post.body for post in (*otlp.posts, *webhook.posts)]
    for data in (*in_flight, *stored, *sent, *map(str.encode, shown)):
        assert SECRET.encode() not in data
    for text in (*shown, *(path.read_text() for path in job.run_dir.rglob("stacks.txt"))):
        assert not set(text) & set("\x1b\x07\r\u202e")
    assert "\\x1b[2J" in job.stderr
    assert "no route to https://" in job.stderr
