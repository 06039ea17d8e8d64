"""What `RUN` stands for."""

import shutil
from pathlib import Path

import pytest

from grpo_trace.errors import RunDirectoryError
from grpo_trace_probe import keyed_hash
from grpo_trace_probe.kept_values import kept_command
from tests.runs.made import OLDER, RUNS, answer_of, output_of, trained
from tests.support.stored_runs import START, Node


def found(*given):
    return [Path(each).name for each in answer_of("report", *given)["run"].split(", ")]


@pytest.fixture
def three(tmp_path):
    for day, identifier in enumerate(["mon", "tue"]):
        folder = tmp_path / "gsm8k" / f"v{day}-20270101-04000{day}"
        (folder / "checkpoint-5").mkdir(parents=True)
        trained(identifier, day, settings={"output_dir": str(folder)})
    trained("wed", 2, name="team/lr sweep")


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("mon", "mon"),
        ("ofmon", "mon"),
        ("ofmon-3", "mon"),
        ("team/lr sweep", "wed"),
        ("gsm8k/v0-20270101-040000", "mon"),
        ("gsm8k/v0-20270101-040000/checkpoint-5", "mon"),
        ("/job/out", "wed"),  # it is gone
    ],
)
def test_an_id_a_name_or_an_output_folder_finds_its_run(three, given, meant, capfd):
    assert (found(given), capfd.readouterr().err) == ([meant], "")


@pytest.mark.parametrize("given", ["Qwen2.5-7B@gsm8k", "gsm8k", "grpo-trace-runs/Qwen2.5-7B@gsm8k"])
def test_of_several_runs_the_latest_is_taken_and_the_others_are_named(three, given, capfd):
    assert found(given) == ["tue"]
    assert "the latest, grpo-trace-runs/tue; the others are grpo-trace-runs/mon\n" in capfd.readouterr().err


def test_an_output_folder_is_found_from_elsewhere(three, tmp_path, monkeypatch):
    monkeypatch.chdir("/")
    assert found(tmp_path / "gsm8k" / "v0-20270101-040000") == ["mon"]


@pytest.mark.parametrize("flag", ["results", "./results", "exp/7/", "{start}/exp/7"])
def test_a_scripts_own_output_folder_is_found_by_its_hash(flag, monkeypatch):
    monkeypatch.setattr(keyed_hash, "_given", b"key")
    for name, value in (("meant", flag.format(start="/job")), ("other", "outputs")):
        Node(RUNS / name, job=name, command=tuple(kept_command(["train", "--output_dir", value]))).end(1)
    assert answer_of("report", "meant")["output_dir"].startswith("<text:")
    assert found(Path("/job", flag.format(start="/job"))) == ["meant"]


def test_every_command_takes_a_name(three, tmp_path):
    assert "grpo-trace-runs/wed" in output_of("top", "team/lr sweep")
    assert "team/lr sweep" in output_of("bundle", "team/lr sweep")
    output_of("export", "team/lr sweep", "--perfetto", "trace.pftrace")
    assert (tmp_path / "trace.pftrace").stat().st_size
    pair = answer_of("diff", "gsm8k", "gsm8k")
    assert (pair["a"]["id"], pair["b"]["id"], pair["settings"]) == ("mon", "tue", [])


@pytest.mark.parametrize("given", ["thu", ".", "gsm8k/v0-20270101-040000/checkpoint-9"])
def test_what_stands_for_no_run_is_refused(three, given):
    with pytest.raises(RunDirectoryError, match=r"no run in \./grpo-trace-runs has that"):
        found(given)


@pytest.mark.parametrize(
    "second",
    [
        {"day": 1},
        {"start": START + 5},  # at the same time, with the same ranks
        {"day": 1, "ranks": (2, 3), "world": 4},
        {"ranks": (2, 3), "world": 4},  # the first has all of its own ranks
    ],
)
@pytest.mark.parametrize("command", [["report"], ["report", "--html", "-"], ["export", "--perfetto", "trace"]])
def test_two_jobs_are_not_merged(command, second):
    runs = trained("one"), trained("two", **second)
    with pytest.raises(RunDirectoryError, match=f"different jobs.* grpo-trace diff {runs[0]} {runs[1]}"):
        output_of(*command, *runs)


def test_nodes_that_met_different_hubs_are_of_two_jobs():
    runs = trained("one", world=4, hub_job="aa"), trained("two", ranks=(2, 3), world=4, hub_job="bb")
    with pytest.raises(RunDirectoryError, match="different jobs"):
        found(*runs)


@pytest.mark.parametrize("hub_job", ["shared", ""])
def test_the_nodes_of_one_job_are_merged_even_if_they_never_met(hub_job):
    runs = [trained(f"n{n}", ranks=(2 * n, 2 * n + 1), world=4, hub_job=hub_job) for n in range(2)]
    assert [each["rank"] for each in answer_of("report", *runs)["ranks"]] == [0, 1, 2, 3]


def test_the_id_or_the_name_of_a_job_stands_for_all_of_its_nodes():
    shutil.copytree(OLDER / "two-nodes", RUNS)
    Path("other_operation.py").write_text("pass")
    assert found("run-1") == found("other_operation.py") == ["run-0", "run-1"]
