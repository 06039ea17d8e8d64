"""One run of real ms-swift with evaluation, checkpoints and three rewards, against that trainer's own log."""

import re
from itertools import accumulate
from types import SimpleNamespace

import pytest

from grpo_trace.i18n.formats import duration
from grpo_trace_model.observations import StackSample
from lab.judged_job import judged_job, logged
from tests.support.jobs import grpo_trace, starting_jobs
from tests.support.swift import cached_model, installation
from tests.support.views import page_data, page_text, words

pytestmark = [pytest.mark.swift, pytest.mark.timeout(600)]
STEPS, EVERY, JUDGE_SECONDS = 10, 5, 0.4
# The innermost of these functions on a stack tells its phase.
PHASES = {
    "_generate_completions": "rollout",
    "_compute_rewards_per_func": "reward",
    "compute_loss": "forward",
    "_engine_run_backward": "backward",
    "_save_checkpoint": "checkpoint",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, swift = tmp_path_factory.mktemp("figures"), installation()
    work = folder / "job"
    flags = f"--save_strategy steps --save_steps {EVERY} --eval_strategy steps --eval_steps {EVERY}"
    flags += " --split_dataset_ratio 0.07 --per_device_eval_batch_size 4"
    with (
        judged_job(swift, cached_model(swift), work, STEPS, JUDGE_SECONDS, extra=flags.split()) as command,
        starting_jobs(folder) as start,
    ):
        job = start(command.argv, variables=command.environment, within="job")
        assert job.finish() == 0, job.stderr[-4000:]
    grpo_trace("report", job.run_dir, "--html", folder / "page.html")
    return SimpleNamespace(
        job=job,
        report=job.report(),
        text=words(grpo_trace("report", job.run_dir).stdout),
        top=words(grpo_trace("top", job.run_dir).stdout),
        page=(folder / "page.html").read_text(),
        steps=logged(work, "loss"),
        evaluations=logged(work, "eval_runtime"),
        runtime=logged(work, "train_runtime")[0]["train_runtime"],
    )


def by_step(lines, key):
    return pytest.approx({str(step): line[key] for step, line in enumerate(lines, 1)}, rel=1e-4, abs=1e-6)


def test_rewards_and_signals_are_the_logs_at_every_step(run):
    assert run.report["steps"] == len(run.steps) == STEPS
    assert [reward["name"] for reward in run.report["rewards"]] == ["Judge", "Brevity", "Vowels"]
    for reward in run.report["rewards"]:
        assert reward["by_step"] == by_step(run.steps, f"rewards/{reward['name']}/mean")
        assert reward["count"] == 8 * STEPS
    signals = {signal["name"]: signal["by_step"] for signal in run.report["learning"]["signals"]}
    names = {"length": "completions/mean_length", "truncated": "completions/clipped_ratio"}
    for name in ("loss", "kl", "grad_norm", "length", "truncated"):
        assert signals[name] == by_step(run.steps, names.get(name, name)), name


def test_the_total_reward_is_the_logs_weighted_one_in_training_and_evaluation(run):
    learning = run.report["learning"]
    for stretch in (learning["baseline"], learning["reward"]):
        lines = run.steps[stretch["first_step"] - 1 : stretch["last_step"]]
        assert stretch["mean"] == pytest.approx(sum(line["reward"] for line in lines) / len(lines), rel=1e-4)
    first, _, last = (each["mean"] for each in learning["evaluations"])
    assert [first, last] == pytest.approx([line["eval_reward"] for line in run.evaluations], rel=1e-4)


def test_times_are_the_logs(run):
    """The two clocks start and stop a few statements apart, which a busy machine stretches."""
    [times] = run.report["times"]
    phases = {cost["phase"]: cost for cost in times["phases"]}
    assert times["seconds"] * times["steps"] + times["left_out"]["warm_up"] == pytest.approx(run.runtime, rel=0.1)
    assert sum(cost["own"] + cost["waited"] for cost in phases.values()) == pytest.approx(times["seconds"], abs=0.01)
    logged_seconds = {str(EVERY * n): line["eval_runtime"] for n, line in enumerate(run.evaluations, 1)}
    assert phases["evaluate"]["by_step"] == pytest.approx(logged_seconds, rel=0.2)
    assert phases["checkpoint"]["by_step"].keys() == logged_seconds.keys()
    assert "shutdown" not in phases
    assert times["left_out"]["shutdown"] > 0
    # The log has the mean time of the steps so far, up to the end of each one's update.
    ends = list(accumulate(times["by_step"].values(), initial=times["left_out"]["warm_up"]))
    step = STEPS - 1
    assert ends[-2] == pytest.approx(run.steps[step - 1]["train_speed(s/it)"] * step, rel=0.1)


def test_the_judge_is_timed_without_evaluation_and_is_not_told_to_gather(run):
    [times], [requests] = run.report["times"], run.report["requests"]
    assert (requests["succeeded"], requests["unanswered"]) == (8 * STEPS + 16 * len(run.evaluations), 0)
    in_reward = sum(rank["phases"]["reward"]["own"] for rank in run.report["ranks"])
    assert 2 * STEPS * JUDGE_SECONDS <= run.report["rewards"][0]["seconds"] <= in_reward
    assert "scorer_serial" not in {advice["topic"] for advice in run.report["advice"]}
    assert all(0 < advice["seconds"] < times["seconds"] for advice in run.report["advice"])


def test_the_text_the_json_the_page_and_top_agree(run):
    [times], on_page = run.report["times"], page_text(run.page, "time")
    step = duration(times["seconds"])
    assert f"A step takes {step} " in run.text
    assert f"time per step {step} " in on_page
    assert f"{step} per step" in run.top
    chips = {graph["phase"]: graph["share"] for graph in page_data(run.page)["flames"]["graphs"] if graph["share"]}
    for cost in (cost for cost in times["phases"] if cost["share"] >= 0.01):
        share = f"{cost['share']:.0%}"
        assert f" {cost['phase']} {share} " in run.text
        assert f" {cost['phase']} {share} " in on_page
        assert chips.get(cost["phase"], share) == share
    assert run.report["advice"]
    for advice in run.report["advice"]:
        assert advice["text"] in run.text
        assert advice["text"] in on_page
    progress = re.search(r"Training.*? at step 10[^.]*(\.\d+[^.]*)*\.", run.text)[0]
    assert progress in run.top
    assert progress in page_text(run.page, "verdict")
    assert "No stack was sampled" not in page_text(run.page, "stacks")


def test_each_sample_in_a_flame_graph_has_a_stack_of_its_phase(run):
    samples = [each for each in run.job.stored(StackSample) if each.step and each.threads and not each.phase_changed]
    assert samples
    for sample in samples:
        functions = [frame.function.rpartition(".")[2] for frame in sample.threads[0].frames]
        if "<module>" not in functions:
            continue  # the process runs on while it is read, which can cut a stack short
        of_stack = next((PHASES[name] for name in functions if name in PHASES), None)
        assert of_stack == (sample.phase if sample.phase in PHASES.values() else None), functions
