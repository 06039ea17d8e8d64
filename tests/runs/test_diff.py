from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks import diff_noise
from grpo_trace.ui.diff.learning import compare_signal
from grpo_trace.ui.diff.settings import SettingsComparer
from grpo_trace.ui.diff.times import compare_times
from grpo_trace_probe import keyed_hash
from tests.runs.made import OLDER, answer_of, output_of, trained
from tests.support.language import in_language
from tests.support.stored_runs import Node, stall

QUIET = diff_noise.Job(steps=200, seconds=10, memory=0.5, load=0.03, cycle=1, save_every=50, scorer_tail=0)


def times(job=QUIET, seed=0, **changes):
    return diff_noise.times_of(replace(job, **changes), np.random.default_rng(seed))


def from_step(run, first, last=10**9):
    def part(by_step):
        return {step: time for step, time in by_step.items() if first <= step <= last}

    return replace(run, by_step=part(run.by_step), phases=[replace(p, by_step=part(p.by_step)) for p in run.phases])


def test_settings_versions_hardware_and_findings():
    trained("mon", settings={"system": "<text:5:00000001>", "master_port": "1"}, packages={"torch": "2.8", "a": "1"})
    settings = {"system": "<text:5:00000002>", "master_port": "2", "learning_rate": "5e-06", "beta": "0.1"}
    tue = trained("tue", 1, settings=settings, packages={"torch": "2.9"}, ranks=(0, 1, 2))
    stall(tue, 1, [0], 6, id="oftue-1", cause="scorer_silent")
    diff = answer_of("diff", "mon", "tue")
    changes = [(each["name"], each["a"], each["b"]) for part in ("versions", "hardware") for each in diff[part]]
    assert changes == [("torch", "2.8", "2.9"), ("ranks", "2", "3")]
    assert [(each["name"], each["changed"]) for each in diff["settings"]] == [
        (name, "yes") for name in ("learning_rate", "system", "beta")
    ]
    assert ([each["cause"] for each in diff["findings"]], diff["gone"]) == (["scorer_silent"], [])
    text = output_of("diff", "mon", "tue")
    assert text.startswith("Changed from A to B: learning_rate, system, beta, torch and 1 more.\n")
    assert "Alarms that only B has: STALL scorer_silent." in text
    with in_language("zh"):
        assert "只有 B 出现的告警" in output_of("diff", "mon", "tue")


@pytest.mark.parametrize("status", ["open", "resolved"])
def test_an_alarm_that_the_other_run_ignores_has_not_gone(status):
    stall(trained("mon"), 1, [0], 3, id="ofmon-1", status=status)
    stall(trained("tue", 1), 1, [0], 3, id="oftue-1", status=status, severity="info", evidence={"ignored": True})
    diff = answer_of("diff", "mon", "tue")
    assert (diff["findings"], diff["gone"], diff["in_both"]) == ([], [], ["unknown"])


def test_a_slower_scorer_is_named():
    for name, reward in (("mon", 2.0), ("tue", 6.0)):
        node = Node(Path(name), job=name, command=("python", "train.py", name))
        for step in range(1, 21):
            phases = {"rollout": (5.0 + step % 3 / 10, 0.0), "reward": (reward, 0.0), "backward": (1.0, 0.0)}
            node.write(*(record for rank in (0, 1) for record in node.step(rank, step, node.start + 20 * step, phases)))
        node.end(500)
    text = " ".join(output_of("diff", "mon", "tue").split())
    assert "B is slower: a step takes 12.1 s, 49% more than 8.11 s in A." in text
    assert "The phase reward explains it: 2.00 s in A and 6.00 s in B." in text
    assert "command python train.py mon python train.py tue" in text
    assert answer_of("diff", "tue", "mon")["step_time"]["verdict"] == "faster"


@pytest.mark.parametrize("name", ["crash", "gpu-fault", "swift-stall"])
def test_an_older_run_does_not_differ_from_its_bundle(name, tmp_path):
    output_of("bundle", OLDER / name / "run-0", "-o", "old.zip")
    diff = answer_of("diff", OLDER / name / "run-0", tmp_path / "old.zip")
    assert [diff[part] for part in ("settings", "variables", "versions", "hardware", "findings", "gone")] == [[]] * 6
    assert diff["step_time"]["verdict"] in ("same", "too_few")
    assert diff["in_both"]


def test_runs_with_nothing_in_common_or_nothing_in_them_are_compared(tmp_path):
    Node(tmp_path / "bare").end(1)
    swift = OLDER / "swift-stall" / "run-0"
    assert "too few normal steps" in output_of("diff", swift, tmp_path / "bare")
    assert "only those on its command line are compared" in output_of("diff", swift, OLDER / "crash" / "run-0")


@pytest.mark.parametrize(
    ("a", "b", "is_one_user", "changed"),
    [
        (["<text:5:00000001>"], ["<text:5:00000002>"], True, ["yes"]),
        (["<text:5:00000001>"], ["<text:5:00000002>"], False, ["unknown"]),
        (["<text:5:00000001>"], ["<text:6:00000002>"], False, ["yes"]),
        (["<text:5:00000001>", "<text:7:0000000a>"], ["<text:5:00000002>", "<text:7:0000000a>"], False, ["yes"]),
        (["<text:5:00000001>", "<text:7:0000000a>"], ["<text:5:00000002>", "<text:7:0000000b>"], True, ["unknown"] * 2),
        (["1e-3", "true", "None", "***"], ["0.001", "True", "", "1"], True, []),
    ],
)
def test_hashes_are_compared_only_under_one_key(a, b, is_one_user, changed):
    found = SettingsComparer(a, b, is_one_user, str).compare(
        *(dict(zip("wxyz", each, strict=False)) for each in (a, b))
    )
    assert [each.changed for each in found] == changed


@pytest.mark.parametrize(
    ("a", "b", "is_changed"),
    [
        ("models/qwen", "/home/ann/rl/models/qwen", False),
        ("./models/qwen/", "../models/qwen", False),
        ("~/rl/models/qwen", "../models/qwen", False),
        ("models/qwen", "/home/ann/rl/second/models/qwen", True),
        ("None", "/home/ann/rl", True),
    ],
)
def test_two_ways_to_write_one_path_are_no_change(a, b, is_changed):
    directories = "/home/ann/rl", "/home/ann/rl/second"
    comparer = SettingsComparer([a], [b], True, lambda path: path.replace("/home/ann", "~"), directories)
    assert bool(comparer.compare({"model": a}, {"model": b})) == is_changed


def test_a_value_equals_its_own_hash():
    a, b = {"folder": "results"}, {"folder": keyed_hash.stand_in("results")}
    assert SettingsComparer(a.values(), b.values(), True, str).compare(a, b) == []


@pytest.mark.parametrize(
    ("changes", "verdict", "phase"),
    [
        ({}, "same", None),
        ({"cycle": 4}, "same", None),
        ({"factors": {"reward": 2}}, "slower", "reward"),
        ({"factors": {"rollout": 0.6}}, "faster", "rollout"),
        ({"scorer_tail": 0.2}, "slower", "reward"),
        ({"save_every": 5}, "slower", "checkpoint"),
        ({"factors": dict.fromkeys(diff_noise.SHARES, 1.5)}, "slower", None),
    ],
)
def test_the_phase_that_explains_a_difference(changes, verdict, phase):
    change = compare_times(times(), times(seed=1, **changes))
    assert (change.verdict, change.phase) == (verdict, phase)


def test_a_busier_machine_in_a_short_run_is_not_blamed_on_a_phase():
    short = replace(QUIET, steps=30, seconds=0.5)
    change = compare_times(times(short), times(short, 1, factors=dict.fromkeys(diff_noise.SHARES, 1.8)))
    assert (change.verdict, [each for each in change.phases if each.differs]) == ("unclear", [])


def test_a_run_that_stopped_early_is_compared_at_equal_steps_and_a_resumed_one_at_the_nearest():
    early = compare_times(times(), from_step(times(seed=1), 1, 40))
    assert (early.verdict, early.steps_a, early.steps_b) == ("same", (4, 40), (4, 40))
    resumed = compare_times(from_step(times(), 1, 160), from_step(times(seed=1), 161))
    assert resumed.verdict == "same"
    assert 115 < resumed.steps_a[0] < resumed.steps_a[1] == 160 < resumed.steps_b[0]


def test_steps_are_compared_though_every_rollout_ends_in_an_evaluation():
    def evaluated(run):
        extra = dict.fromkeys(range(4, 201, 4), 30.0)
        phases = [replace(each, by_step=extra) if each.phase == "evaluate" else each for each in run.phases]
        by_step = {step: sum(each.by_step.get(step, 0.0) for each in phases) for step in run.by_step}
        return replace(run, phases=phases, by_step=by_step)

    change = compare_times(evaluated(times(cycle=4)), evaluated(times(seed=1, cycle=4, factors={"reward": 3})))
    assert (change.verdict, change.phase) == ("slower", "reward")


def test_a_hashed_output_folder_is_one_setting_and_equals_its_own_value(monkeypatch):
    monkeypatch.setattr(keyed_hash, "_given", b"key")
    folders = {"first": keyed_hash.stand_in("results"), "again": "results", "other": keyed_hash.stand_in("out")}
    for name, folder in folders.items():
        Node(Path(name), job=name, command=("train", "--output_dir", folder)).end(1)
    assert answer_of("diff", "first", "again")["settings"] == []
    assert [each["name"] for each in answer_of("diff", "first", "other")["settings"]] == ["output_dir"]


def test_a_run_is_not_compared_with_itself_in_silence(capfd):
    trained("mon", name="sweep")
    output_of("diff", "sweep", "sweep")
    assert "compared with itself" in capfd.readouterr().err


@pytest.mark.parametrize("steps", [10, 30])
def test_the_reward_and_kl_of_short_equal_runs_seldom_differ(steps):
    random = np.random.default_rng(steps)
    jobs = [diff_noise.some_job(random, steps) for _ in range(200)]
    pairs = [(diff_noise.curves_of(job, random), diff_noise.curves_of(job, random)) for job in jobs]
    for place, is_kl in enumerate((False, True)):
        assert sum(compare_signal("", a[place], b[place], is_kl).differs for a, b in pairs) <= 0.05 * len(pairs)


@pytest.mark.parametrize(
    ("steps", "lead", "noise", "verdict"),
    [(300, 0.1, 0.01, "higher"), (20, 0.1, 0.01, "unclear"), (20, 0.5, 1.0, "unclear"), (20, 0.02, 0.01, "same")],
    ids=["long", "short", "wide but noisy", "small"],
)
def test_a_difference_that_short_runs_cannot_prove_is_not_called_the_same(steps, lead, noise, verdict):
    a = {step: 0.2 + 0.5 * step / steps for step in range(1, steps + 1)}
    b = {step: reward + lead + noise * (-1) ** step for step, reward in a.items()}
    assert compare_signal("reward", a, b).verdict == verdict


def test_noise_is_seldom_a_difference_and_a_planted_one_is_found():
    shares = diff_noise.shares(steps=200, pairs=30, seed=0)
    assert max(share for name, share in shares.items() if name.startswith("same job")) <= 0.1
    assert min(share for name, share in shares.items() if not name.startswith("same job")) >= 0.7
