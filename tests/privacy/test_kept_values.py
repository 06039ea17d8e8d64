"""What is kept of arguments, settings and variables, and the key of the hashes."""

import random
import re
import stat
import subprocess
import sys

import pytest

from grpo_trace.sources.environment import settings_of
from grpo_trace_probe.kept_values import kept_arguments, kept_setting
from grpo_trace_probe.redact import redact_arguments
from tests.consistency.ranks import Ranks
from tests.support.jobs import clean_environment

HASH = re.compile(r"<text:\d+(:\w{8})?>")


def kept(command):
    return HASH.sub("#", " ".join(redact_arguments(command.split("|"))))


@pytest.mark.parametrize(
    ("command", "left"),
    [
        ("swift|rlhf|--model|Qwen/Qwen3-8B|--dataset|AI-MO/Math#500|--beta=0.04|--bf16|true", None),
        (
            "swift|rlhf|--system|Think|--reward_funcs|accuracy|format",
            "swift rlhf --system # --reward_funcs accuracy format",
        ),
        ("swift|rlhf|--model|be brief|--hub_token|1234|5", "swift rlhf --model # --hub_token *** ***"),
        ("swift|rlhf|--vllm_server_base_url|http://me:pw@h:80/k", "swift rlhf --vllm_server_base_url http://h:80/#"),
        ("env|NCCL_DEBUG=INFO|JUDGE=terse|HF_TOKEN=a|swift|sft", "env NCCL_DEBUG=INFO JUDGE=# HF_TOKEN=*** swift sft"),
        ("torchrun|--rdzv-endpoint|head:29400|--nnodes|1:4|-m|swift.cli.rlhf|--template|qwen", None),
        ("python|-u|/dev/null|--backend|vllm|--template|terse", "python -u /dev/null --backend # --template #"),
        ("python|-c|print(1)|-pword1234|abc==|lr=3|note=hi", "python -c # # # lr=3 note=#"),
        (
            "python|-m|verl.trainer.main_ppo|algorithm.adv_estimator=grpo|+actor_rollout_ref.rollout.name=vllm"
            "|trainer.logger=[console,wandb]|actor_rollout_ref.actor.ppo_max_token_len_per_gpu=24000",
            None,
        ),
        (
            "python|-m|verl.trainer.main_ppo|trainer.experiment_name=mine|+reward.reward_kwargs.name=terse",
            "python -m verl.trainer.main_ppo trainer.experiment_name=# +reward.reward_kwargs.name=#",
        ),
        ("python|-m|mine|rollout.name=terse", "python -m mine rollout.name=#"),
        ("git|commit|-m|hello|/no/such/file", "git # -m # #/#"),
        ('judge|--cfg|{"auth": ["me"]}|--gpus|0,1', "judge --cfg # --gpus 0,1"),
    ],
)
def test_a_command_keeps_only_what_is_known_to_be_safe(command, left):
    assert kept(command) == (left or command.replace("|", " "))
    once = redact_arguments(command.split("|"))
    assert redact_arguments(once) == once


def test_a_marker_anywhere_in_a_command_is_not_kept():
    chance = random.Random(0)
    starts = [
        "python",
        "swift rlhf",
        "env A=1 torchrun --nnodes 2 /dev/null",
        "bash -c",
        "trl grpo",
        "srun -n 2 python",
    ]
    flags = ["--system", "--note", "-p", "--api_keys", "--run_name", "--lr", "-H", "--", "--stop_words"]
    forms = [
        "{}",
        "a {} b",
        "/tmp/{}",
        "{}==",
        "x={}",
        "-{}",
        "--{}",
        "--x={}",
        '["{}"]',
        "http://h/{}",
        "{}=1",
        "题{}",
    ]
    for _ in range(2000):
        command = chance.choice(starts).split()
        for _ in range(chance.randint(1, 5)):
            marker = "MK" + "".join(chance.choices("abcdefXYZ", k=5)) + str(chance.randint(1000, 9999))
            command += [*chance.sample(flags, chance.randint(0, 2)), chance.choice(forms).format(marker)]
        assert "MK" not in " ".join(redact_arguments(command)), command
        assert "MK" not in " ".join(kept_arguments(command, ["system", "lr", "run_name"])), command


def test_a_second_plugin_is_no_new_program_that_hides_the_options_after_it():
    given = ["--external_plugins", "a.py", "b.py", "--tuner_type", "lora", "--system", "Think"]
    *left, system = kept_arguments(given, ["external_plugins", "tuner_type", "system"], lambda path: ".py" in path)
    assert (left, HASH.sub("#", system)) == (given[:-1], "#")


def test_variables_keep_numbers_addresses_and_known_choices():
    known = {"NCCL_SOCKET_IFNAME": "^lo,docker", "MASTER_ADDR": "node-0", "NCCL_NEW_LIMIT": "8", "no_proxy": "a,.b"}
    assert dict(settings_of(known)) == known
    given = {"VLLM_PROMPT": "terse", "VLLM_API_KEY": "7", "https_proxy": "http://me:pw@proxy:3128", "HOME": "/"}
    left = {name: HASH.sub("#", value) for name, value in settings_of(given)}
    assert left == {"VLLM_PROMPT": "#", "VLLM_API_KEY": "***", "https_proxy": "http://proxy:3128"}


def hash_with(tmp_path, **variables):
    script = (
        "import pathlib, sys; from grpo_trace.privacy.key import share_key; from grpo_trace_probe import keyed_hash\n"
        "share_key(pathlib.Path(sys.argv[1])); print(keyed_hash.stand_in('be brief'))"
    )
    environment = clean_environment(XDG_CONFIG_HOME="", **variables)
    supervisor = subprocess.check_output([sys.executable, "-c", script, tmp_path], env=environment, text=True)
    in_a_rank = "from grpo_trace_probe import keyed_hash; print(keyed_hash.stand_in('be brief'))"
    elsewhere = clean_environment(HOME="/nonexistent", GRPO_TRACE_JOURNALS=str(tmp_path))
    assert subprocess.check_output([sys.executable, "-c", in_a_rank], env=elsewhere, text=True) == supervisor
    assert re.fullmatch(r"<text:8:\w{8}>\n", supervisor)
    return supervisor


def test_hashes_compare_across_a_users_runs_and_a_jobs_nodes_and_no_further(tmp_path):
    mine, other = str(tmp_path / "mine"), str(tmp_path / "other")
    assert hash_with(tmp_path, HOME=mine) == hash_with(tmp_path, HOME=mine) != hash_with(tmp_path, HOME=other)
    assert stat.S_IMODE((tmp_path / "mine/.config/grpo-trace/token").stat().st_mode) == 0o600
    assert stat.S_IMODE((tmp_path / "hash.key").stat().st_mode) == 0o600
    token = {"GRPO_TRACE_TOKEN": "shared"}
    assert hash_with(tmp_path, HOME=mine, **token) == hash_with(tmp_path, HOME="/dev/null", **token)


def test_a_home_that_cannot_be_written_gives_a_key_for_one_run(tmp_path):
    assert hash_with(tmp_path, HOME="/dev/null") != hash_with(tmp_path, HOME="/dev/null")


@pytest.mark.parametrize(
    ("values", "is_mismatch"),
    [
        (["be brief", "be brief", "be terse"], True),
        (["/a/prompt.txt", "/a/prompt.txt", "/node2/prompt.txt"], False),
        (["/dev/null", "/dev/null", "/not/here/null"], False),
        (["/dev/null", "/dev/null", "/not/here/other"], True),
        (["/dev/null", "/dev/null", "/dev/zero"], True),
    ],
)
def test_ranks_are_compared_by_their_hashes_wherever_a_path_exists(monkeypatch, values, is_mismatch):
    monkeypatch.setattr("grpo_trace_probe.keyed_hash._given", b"key")
    job = Ranks(3)
    job.configure(lambda rank: {"system": kept_setting("system", values[rank])})
    assert [(each.cause, each.ranks) for each in job.findings()] == [("argument_mismatch", (2,))] * is_mismatch
