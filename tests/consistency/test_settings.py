import pytest

from grpo_trace.diagnosis.rules.consistency.settings import judge_command, judge_settings
from grpo_trace.i18n import sentence
from tests.consistency.ranks import Ranks, text_of

GRPO = "swift rlhf --rlhf_type grpo"
COLOCATED = "--use_vllm true --vllm_tensor_parallel_size 8 --beta 0"


def judged(command, version="4.6.0"):
    return judge_command(command.split(), {"ms-swift": version})


@pytest.mark.parametrize(
    "command",
    [
        f"{GRPO} --temperature 0",
        f"{GRPO} --top_k=1",
        f"{GRPO} --top-p 0.001",
        "megatron rlhf --rlhf_type grpo --top_k 1",
        "trl grpo --temperature 0.0",
        "env A=1 torchrun --nnodes 2 /venv/swift/cli/rlhf.py --rlhf_type grpo --top_k 1",
        "python -m swift.cli.rlhf --rlhf_type grpo --top_k 1",
    ],
)
def test_greedy_sampling_with_grpo_is_a_warning(command):
    assert [(each.cause, each.severity) for each in judged(command)] == [("greedy_sampling", "warning")]


@pytest.mark.parametrize(
    "command",
    [
        f"{GRPO} --temperature 0.7 --top_k -1 --top_p 0.9",
        f"{GRPO} --top_k 0 --temperature $T",
        "swift sft --temperature 0",
        "swift rlhf --rlhf_type dpo --top_k 1",
        "python train.py --tag a --tag b --temperature 0",
        f"docker run --env A --env B image {GRPO}",
        "",
    ],
)
def test_other_commands_are_left_alone(command):
    assert judged(command) == []


@pytest.mark.parametrize(
    ("flags", "fault", "severity", "faulty", "sound"),
    [
        ("--reward_funcs format accuracy --beta 0", "unparsed_answer", "info", "3.1.1 3.2.2 3.3.0.dev0", "3.1.0 3.3.0"),
        (COLOCATED, "one_seed", "warning", "3.5.0 3.5.2", "3.4.1.post1 3.5.3 3.12.6"),
        ("", "unclamped_kl", "info", "3.1.1 3.12.6 4.0.3", "4.0.4 4.6.0 unknown"),
    ],
)
def test_a_known_fault_is_found_in_its_releases_alone(flags, fault, severity, faulty, sound):
    for version in faulty.split():
        found = judged(f"{GRPO} {flags}", version)
        assert [(each.evidence["fault"], each.severity) for each in found] == [(fault, severity)]
    assert [each for version in sound.split() for each in judged(f"{GRPO} {flags}", version)] == []


@pytest.mark.parametrize(
    ("flags", "version"),
    [
        ("--reward_funcs my_accuracy --beta 0", "3.2.2"),
        (f"{COLOCATED} --vllm_server_host 10.0.0.1", "3.5.2"),
        ("--use_vllm true --beta 0.0", "3.5.2"),
        ("--use_vllm false --vllm_tensor_parallel_size 2 --beta 0", "3.5.2"),
        ("--kl_in_reward true", "3.12.6"),
    ],
)
def test_a_fault_that_the_settings_do_not_reach_is_not_mentioned(flags, version):
    assert judged(f"{GRPO} {flags}", version) == []


def test_a_flag_given_twice_is_a_note_that_names_the_winner():
    (verdict,) = judged(f"{GRPO} --temperature 0 --lr 1 --temperature=0.9")
    assert (verdict.cause, verdict.severity) == ("repeated_flag", "info")
    assert sentence(verdict.wording.summary) == "--temperature is given 2 times, and 0.9 overrides 0"


def test_a_secret_given_twice_stays_secret():
    (verdict,) = judged(f"{GRPO} --hub_token first-secret --hub_token second-secret --seed 1 --seed 2")
    assert "-secret" not in repr(verdict)
    assert sentence(verdict.wording.summary).endswith("--hub_token *** --seed 2")


def test_the_values_of_args_json_are_read_as_they_are():
    values = {"rlhf_type": "grpo", "top_k": 1, "temperature": None, "reward_funcs": ["accuracy"], "beta": 0.0}
    assert [each.cause for each in judge_settings(values, {"ms-swift": "3.2.0"})] == [
        "greedy_sampling",
        "faulty_version",
    ]


def test_a_job_gets_one_finding_as_soon_as_one_rank_has_its_settings():
    job = Ranks(4)
    job.configure(lambda rank: {"rlhf_type": "grpo", "top_k": 1}, ranks=[2])
    assert [each.cause for each in job.findings()] == ["greedy_sampling"]
    job.configure(lambda rank: {"rlhf_type": "grpo", "top_k": 1})
    job.end()
    assert [(each.kind, each.ranks, each.status) for each in job.changes] == [("config", (), "open")]


def test_in_a_job_only_the_trainers_own_flags_count_as_repeated():
    job = Ranks(2)
    words = ("--tag", "a", "--tag", "b", "--output_dir", "old", "--output_dir", "new")
    job.configure(lambda rank: {"output_dir": "new"}, arguments=words)
    assert "--output_dir is given 2 times, and new overrides old" in text_of(*job.findings())


def test_overriding_a_value_of_the_config_file_is_no_repeated_flag():
    job = Ranks(2)
    file, typed = ("--seed", "1", "--top_p", "0.5"), ("--seed", "2", "--top_p", "0.6", "--top_p", "0.7")
    job.configure(lambda rank: {"seed": 2, "top_p": 0.7}, arguments=(*file, *typed), has_config_file=True)
    (finding,) = job.findings()
    assert finding.evidence["flags"] == {"top_p": {"given": ["0.6", "0.7"], "won": "0.7"}}
