"""What we know of each trainer, rollout engine and training library, as seen from outside the job.

Each has one file, which fills in a `Framework`, and one line in `FRAMEWORKS`. No other package names a framework:
it asks the patterns and functions below, which join what all the files say. The hooks that run inside the job are in
`grpo_trace_probe.integrations`.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from posixpath import basename

from grpo_trace.frameworks import deepspeed, huggingface, megatron, ray, swift, trl, verl, vllm
from grpo_trace.frameworks.framework import Framework, Remedy
from grpo_trace.frameworks.settings import GivenFlags, parse_flags

# A trainer comes before those that it is built on.
FRAMEWORKS: tuple[Framework, ...] = (
    swift.FRAMEWORK,
    verl.FRAMEWORK,
    trl.FRAMEWORK,
    *huggingface.FRAMEWORKS,
    deepspeed.FRAMEWORK,
    megatron.FRAMEWORK,
    vllm.FRAMEWORK,
    ray.FRAMEWORK,
)
TRAINERS = tuple(each for each in FRAMEWORKS if each.kind == "trainer")
ENGINES = tuple(each for each in FRAMEWORKS if each.kind == "engine")


def any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(filter(None, patterns)) or "(?!)")


PACKAGES = tuple(each.package for each in FRAMEWORKS)
DISTRIBUTIONS = tuple(each.distribution for each in FRAMEWORKS)
COMMANDS = tuple(command for each in FRAMEWORKS for command in each.programs.commands)
VARIABLE_PREFIXES = tuple(prefix for each in FRAMEWORKS for prefix in each.programs.variables)
LOGS = tuple(each.log for each in FRAMEWORKS)

LAUNCHER_PROGRAM = any_of(each.programs.launcher for each in FRAMEWORKS)
TRAINER_PROGRAM = any_of(each.programs.trainer for each in FRAMEWORKS)
SERVER_PROGRAM = any_of(each.programs.server for each in FRAMEWORKS)
ROLLOUT_ROUTES = tuple(each.programs.rollout_route for each in FRAMEWORKS if each.programs.rollout_route)
WORKER_PROGRAM = any_of(each.programs.worker for each in FRAMEWORKS)
RUNTIME_WORKER = any_of(each.programs.runtime_worker for each in FRAMEWORKS)
RUNTIME_NODE = ray.NODE
RUNTIME_DAEMON = any_of(each.programs.runtime_daemon for each in FRAMEWORKS)
ACTOR_ROLE = any_of(each.programs.actor_role for each in FRAMEWORKS)
ROLE_VARIABLES = tuple(each.programs.role_variable for each in FRAMEWORKS if each.programs.role_variable)


def files_of(frameworks: Sequence[Framework]) -> re.Pattern[str]:
    """Matches the path of their code, installed or in a clone."""
    installed = [f"-packages/{each.package}/" for each in frameworks]
    return any_of(installed + [each.frames.clone for each in frameworks])


FRAMEWORK_FILE = files_of([each for each in FRAMEWORKS if each.kind != "runtime"])
RUNTIME_FILE = files_of([each for each in FRAMEWORKS if each.kind == "runtime"])

LAUNCHER_FRAME = any_of(each.frames.launcher for each in FRAMEWORKS)
COLLECTIVE_FRAME = any_of(each.frames.collective for each in FRAMEWORKS)
WORK_QUEUE_FRAME = any_of(each.frames.work_queue for each in FRAMEWORKS)
COLLECTIVE_WRAPPER_FRAME = any_of(each.frames.collective_wrapper for each in FRAMEWORKS)
SPINS_FOR_PEERS_FRAME = any_of(each.frames.spins_for_peers for each in FRAMEWORKS)
ROLLOUT_CLIENT_FRAME = any_of(each.frames.rollout_client for each in FRAMEWORKS)
WEIGHT_GROUP_SETUP_FRAME = any_of(each.frames.weight_group_setup for each in FRAMEWORKS)
ROLLOUT_REQUEST_FRAME = any_of(each.frames.rollout_request for each in FRAMEWORKS)
IDLE_ACTOR_FRAME = any_of(each.frames.idle_actor for each in FRAMEWORKS)
ACTOR_CALL_FRAME = any_of(each.frames.actor_call for each in FRAMEWORKS)
REMOTE_WAIT_FRAME = any_of(each.frames.remote_wait for each in FRAMEWORKS)
REMOTE_QUEUE_FRAME = any_of(each.frames.remote_queue for each in FRAMEWORKS)


def trainer_among(distributions: Collection[str], command: Sequence[str] = ()) -> Framework | None:
    """The trainer that a job with these packages uses. One that its command names comes first."""
    present = [each for each in TRAINERS if each.distribution in distributions]
    named = [each for each in present if any(_names(each, word) for word in command)]
    return next(iter(named or present), None)


def _names(trainer: Framework, word: str) -> bool:
    return basename(word) in trainer.programs.commands or bool(any_of([trainer.flags.script]).search(word))


def remedy_for(cause: str, distributions: Collection[str], code: Sequence[str]) -> Remedy:
    """In the flags of the job's trainer. `code` has the trainer's class and the traceback's files."""
    for trainer in TRAINERS:
        if trainer.distribution in distributions or any(map(files_of([trainer]).search, code)):
            for remedies in trainer.flags.remedies:
                if not remedies.program or any(re.search(remedies.program, each) for each in code):
                    return remedies.by_cause.get(cause, Remedy())
    return Remedy()


def trainer_command(command: Sequence[str]) -> tuple[Framework, str, Sequence[str]] | None:
    """A known trainer in the command, its subcommand (none for its script), and the words that follow."""
    for position, word in enumerate(command):
        rest = command[position + 1 :]
        for trainer in TRAINERS:
            if basename(word) in trainer.programs.commands and rest and rest[0].isalpha():
                return trainer, rest[0], rest[1:]
            if trainer.flags.script and re.search(trainer.flags.script, word):
                return trainer, "", rest
    return None


def trainer_flags(command: Sequence[str]) -> GivenFlags:
    """Only a known trainer's, since another program may mean a repeated flag as a list."""
    if (found := trainer_command(command)) is None:
        return {}
    trainer, subcommand, arguments = found
    implied = trainer.flags.implied.get(subcommand, {})
    return {name: [value] for name, value in implied.items()} | parse_flags(arguments)
