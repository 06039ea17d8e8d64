"""Real ms-swift and real torchrun, live."""

import json
import math
import re
from dataclasses import replace

import pytest

from grpo_trace.i18n.finding_text import describe
from grpo_trace.store.findings import read_findings
from grpo_trace_model.observations import Notice, ProcessEnded
from grpo_trace_model.signals import RolloutSeen, UpdateSeen
from lab import runner
from lab.needs import missing
from lab.recording import stored_reports
from lab.scenario import Scenario, torchrun
from lab.scenarios import SCENARIOS
from lab.scoring import score
from tests.support.programs import skip_for_want
from tests.support.swift import ROOT

OPT_IN = {"vllm", "swift33"}


class Run:
    def __init__(self, scenario, work):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GRPO_TRACE_TEST_SWIFT3", str(ROOT / ".venv-swift3"))
            patch.setenv("GRPO_TRACE_TEST_MODELS", str(ROOT / ".pytest_cache" / "lab-models"))
            if wanted := missing(scenario):
                (pytest.skip if OPT_IN & set(scenario.needs) else skip_for_want)(f"needs {wanted}")
            outcome = runner.run(scenario, work, work / "run", None)
        self.scenario, self.work, self.exit_code = scenario, work, outcome.exit_code
        self.findings = read_findings(outcome.run_dir)
        self.observations = [each for report in stored_reports(outcome.run_dir) for each in report.observations]
        self.updates = {(seen.update.step, seen.rank): seen.update for seen in self.of(UpdateSeen)}
        assert [notice for notice in self.of(Notice) if notice.topic in ("hook_off", "internal")] == []

    def of(self, kind):
        return [each for each in self.observations if isinstance(each, kind)]

    def check(self):
        assert score(self.scenario.expected, self.findings, None).is_as_expected, "\n".join(
            map(describe, self.findings)
        )
        return self

    def file(self, pattern):
        [path] = self.work.glob(f"out/*/{pattern}")
        return path

    @property
    def logged(self):
        lines = map(json.loads, self.file("logging.jsonl").read_text().splitlines())
        return [line for line in lines if "grad_norm" in line]


@pytest.fixture(scope="module")
def overflowing(tmp_path_factory):
    return Run(SCENARIOS["kl-overflow"], tmp_path_factory.mktemp("overflow"))


@pytest.mark.swift
def test_an_overflow_at_padding_is_named_in_its_step_while_kl_and_the_loss_are_logged_as_finite(overflowing):
    [finding] = [finding for finding in overflowing.check().findings if finding.is_alarm]
    step, line = next((n, line) for n, line in enumerate(overflowing.logged, 1) if math.isnan(line["grad_norm"]))
    assert (finding.step, math.isfinite(line["kl"]), math.isfinite(line["loss"])) == (step, True, True)


@pytest.mark.swift
def test_the_ranks_signals_add_up_to_what_the_trainer_logs(overflowing):
    shares = [seen.rollout for seen in overflowing.of(RolloutSeen) if seen.rollout.step == 3]
    rewards = [value for share in shares for value in share.rewards[0].values]
    lengths = [length for share in shares for length in share.lengths]
    line, first, second = overflowing.logged[2], overflowing.updates[3, 0], overflowing.updates[3, 1]
    ours = [sum(rewards) / 16, (first.kl + second.kl) / 2, (first.loss + second.loss) / 2, first.grad_norm]
    assert ours == pytest.approx([line[name] for name in ("reward", "kl", "loss", "grad_norm")], abs=1e-6)
    assert (len(rewards), max(lengths), len({share.rng for share in shares})) == (16, 8, 2)


@pytest.mark.swift
def test_masking_the_padding_keeps_every_step_finite_and_the_earlier_ones_bit_for_bit(overflowing, tmp_path):
    guarded = Run(replace(overflowing.scenario, options=("--guard", "mask-padding")), tmp_path)
    assert [math.isfinite(line["grad_norm"]) for line in guarded.logged] == [True] * 14
    assert [finding.cause for finding in guarded.findings if finding.kind == "numerics"] == ["overflow_masked"]
    first = min(step for (step, _), update in overflowing.updates.items() if update.non_finite)
    for key in (key for key in guarded.updates if key[0] < first):
        ours, theirs = guarded.updates[key], overflowing.updates[key]
        assert (ours.loss, ours.grad_norm) == (theirs.loss, theirs.grad_norm)
    weights = f"checkpoint-{(first - 1) // 3 * 3}/model.safetensors"
    assert guarded.file(weights).read_bytes() == overflowing.file(weights).read_bytes()


@pytest.mark.swift
@pytest.mark.slow
def test_stopping_on_nan_ends_every_rank_before_zero_3_applies_or_saves_the_update(tmp_path):
    run = Run(SCENARIOS["kl-overflow-stopped"], tmp_path).check()
    last = max(step for step, _ in run.updates)
    assert (run.exit_code, run.updates[last, 0].outcome, run.updates[last, 1].outcome) == (1, "stopped", "stopped")
    assert len({ended.pid for ended in run.of(ProcessEnded)} & {seen.pid for seen in run.of(UpdateSeen)}) == 2
    assert max(int(path.name.rpartition("-")[2]) for path in run.work.glob("out/*/checkpoint-*")) < last
    assert [finding.cause for finding in run.findings if finding.kind == "crash"] == ["stopped_by_guard"]


def test_stopping_on_nan_works_in_a_plain_script(tmp_path):
    (tmp_path / "plain.py").write_text(
        "import os, torch, stage, training\n"
        "training.join()\n"
        "model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))\n"
        "optimizer = torch.optim.SGD(model.parameters(), lr=0.1)\n"
        "for step in range(1, 6):\n"
        "    model(torch.ones(2) / ((step, stage.RANK) != (3, 1))).sum().backward()\n"
        "    optimizer.step()\n"
        # torchrun's ranks are unbuffered, so the pieces of a `print` would mix with the other rank's.
        "    os.write(1, f'rank {stage.RANK} applied {step}\\n'.encode())\n"
    )
    run = Run(
        Scenario("plain", "", torchrun("plain"), None, times_out=True, options=("--guard", "stop-on-nan")), tmp_path
    )
    log = (tmp_path / runner.JOB_LOG).read_text()
    applied = sorted(re.findall(r"rank (\d) applied (\d)", log))
    assert (run.exit_code, applied) == (1, [("0", "1"), ("0", "2"), ("1", "1"), ("1", "2")]), log
    assert [(finding.cause, finding.step) for finding in run.findings] == [("stopped_by_guard", 3)]


@pytest.mark.swift
@pytest.mark.parametrize("name", ["shared-seed", "constant-reward-33"])
@pytest.mark.slow
def test_why_a_job_learns_nothing_is_found_live(name, tmp_path):
    assert Run(SCENARIOS[name], tmp_path).check().exit_code == 0


@pytest.mark.vllm
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("name", ["tp-greedy", "tp-shared-seed", "tp-constant-reward", "engine-weights-lost"])
def test_it_is_found_with_real_vllm(name, tmp_path):
    assert Run(SCENARIOS[name], tmp_path).check().exit_code == 0
