"""Each mistake gets one line, before the job starts."""

import pytest

from tests.support.jobs import grpo_trace

JOB = ("--", "touch", "started")


def assert_refused(folder, arguments, words, code=2, **variables):
    before = set(folder.rglob("*"))
    result = grpo_trace(*arguments, cwd=folder, **variables)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (code, "", 1), result.stderr
    assert result.stderr.startswith("grpo-trace: ")
    assert words in result.stderr
    assert "hunter2" not in result.stderr
    assert set(folder.rglob("*")) - before <= {folder / "grpo-trace-runs"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "no command to run"),
        (("--",), "no command to run"),
        (("repotr",), "'repotr' is not a grpo-trace command"),
        (("--stal-after", "5", *JOB), "--stall-after"),
        (("--stall-after", "soon", *JOB), "'soon' is not a valid"),
        (("--stall-after", "0", *JOB), "0 is not a positive number of seconds"),
        (("--stall-after", "nan", *JOB), "nan is not a positive number of seconds"),
        (("--tensorboard", "s3://bucket/events", *JOB), "it needs a folder, not a URL"),
        (("--tensorboard", "/dev/null/events", *JOB), "/dev/null is not a folder that can be written"),
        (("--stall-after", *JOB), "--stall-after"),
        (("--on-stall", "restart", *JOB), "'report', 'kill'"),
        (("--otlp-endpoint", "localhost:4318", *JOB), "http://collector:4318"),
        (("--otlp-endpoint", "http://user:hunter2@localhost:port", *JOB), "--otlp-endpoint"),
        (("--webhook", "ftp://localhost/hunter2", *JOB), "a webhook URL"),
        (("--webhook", "pigeon+https://localhost/hunter2", *JOB), "unknown service"),
        (("--webhook", "http://localhost/a", "http://localhost/hunter2", *JOB), "--webhook"),
        (("--run-dir", *JOB), "it needs the name of a folder"),
        (("--run-dir", "", *JOB), "it needs the name of a folder"),
        (("--run-dir", "/proc/run", *JOB), "cannot write to the run directory /proc/run"),
        (("--run-dir", "/dev/null", *JOB), "it is a file"),
        (("--run-dir", "x" * 300, *JOB), "File name too long"),
        (("report",), "there is no run in ./grpo-trace-runs"),
        (("report", "nowhere"), "nowhere does not exist"),
        (("report", "."), "is not a grpo-trace run directory"),
        (("report", "x" * 300), "File name too long"),
        (("report", "--jsno"), "--json"),
        (("--lang", "fr", "report"), "'fr' is not one of 'en', 'zh'"),
        (("--lang", *JOB), "--lang"),
        (("--lang",), "--lang"),
        (("bundle",), "there is no run in ./grpo-trace-runs"),
    ],
)
def test_a_usage_error_is_one_line_and_exit_code_2(tmp_path, arguments, words):
    assert_refused(tmp_path, arguments, words)


@pytest.mark.parametrize("name", ["STALL_AFTER", "ON_STALL", "OTLP_ENDPOINT", "WEBHOOK", "KEEP_TEXT", "LANG"])
def test_a_bad_variable_is_named(tmp_path, name):
    assert_refused(tmp_path, JOB, f"Invalid value for GRPO_TRACE_{name}: ", **{f"GRPO_TRACE_{name}": "perhaps"})


@pytest.mark.parametrize(
    ("command", "words", "code"),
    [
        ("swfit", "command not found: swfit", 127),
        ("HF_TOKEN=hunter2", "set variables in front of grpo-trace", 127),
        ("./plain.sh", "./plain.sh is not an executable file", 126),
        ("./windows.sh", "the line ends in CRLF", 127),
    ],
)
def test_a_command_that_cannot_run_exits_as_in_a_shell_and_leaves_no_run(tmp_path, command, words, code):
    (tmp_path / "plain.sh").write_text("true\n")
    (tmp_path / "windows.sh").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    (tmp_path / "windows.sh").chmod(0o755)
    assert_refused(tmp_path, ("--", command), words, code)


@pytest.mark.parametrize(
    ("marker", "words"),
    [('{"name": "a sweep"}', "names no format version"), ("", "names no format"), ('{"format": 99}', "upgrade")],
)
def test_a_folder_with_another_run_json_is_neither_read_nor_written(tmp_path, marker, words):
    (tmp_path / "run.json").write_text(marker)
    assert_refused(tmp_path, ("report", "."), words)
    assert_refused(tmp_path, ("--run-dir", ".", *JOB), words)


def test_help_and_version_exit_0():
    assert "--stall-after SECONDS" in grpo_trace("--help").stdout
    assert "--json" in grpo_trace("report", "-h").stdout
    assert grpo_trace("--version").stdout.startswith("grpo-trace 0.")
