"""Whether a restart equals a resume by hand: `python -m benchmarks.resumes [--need swift3] [-- MORE FLAGS]`.

One job of real ms-swift, started by a shell script from a YAML file, meets the faults in turn under `--restarts`. Each
checkpoint that it went on from is then resumed by hand, with its finding's flags and without grpo-trace. The logged
figures are compared.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import click

from grpo_trace.demo.tiny_training import Swift, training_command
from grpo_trace.frameworks.settings import parse_flags
from grpo_trace.store.findings import read_changes
from lab.needs import installation
from lab.swift_job import tiny_model

PROGRAMS = Path(__file__).parents[1] / "lab" / "programs"
FAULTS = "hang@3 kill@5 cut@6 nan@8"
_RESUMED = re.compile(r"^grpo-trace: resuming from (\S+)", re.MULTILINE)

Figures = dict[int, dict[str, float]]
"""By step."""


@dataclass(frozen=True)
class Resume:
    checkpoint: Path
    restarted: Figures
    by_hand: Figures

    @property
    def is_equal(self) -> bool:
        return bool(self.restarted) and all(row == self.by_hand.get(step) for step, row in self.restarted.items())


def compare(
    swift: Swift, model: Path, work: Path, faults: str, ranks: int, steps: int, extra: tuple[str, ...] = ()
) -> list[Resume]:
    """Raises unless the job finishes. Its standard error and its run are left in `work`."""
    plugins = [PROGRAMS / "faults_in_turn.py", PROGRAMS / "swift_rewards.py"]
    plugins += [PROGRAMS / "fsdp_on_cpu.py"] if "--fsdp" in extra else []
    flags = ("--save_strategy", "steps", "--save_steps", "2", *extra)
    command = training_command(
        swift, work, model=model, plugins=plugins, rewards=["lab_letters"], steps=steps, ranks=ranks, extra=flags
    )
    settings = {name: values[-1].split() for name, values in parse_flags(command.argv).items()}
    (work / "job.yaml").write_text("".join(f"{name}: {json.dumps(value)}\n" for name, value in settings.items()))
    (work / "train.sh").write_text(f"swift rlhf {'--config ' * swift.version.startswith('3.')}job.yaml\n")
    environment = {**os.environ, **command.environment}

    def run(name: str, words: list[str], **variables: str) -> list[Figures]:
        log = work / "losses.jsonl"
        log.write_text("")
        with (work / f"{name}.log").open("w") as output:
            subprocess.run(words, cwd=work, env=environment | variables, stdout=output, stderr=output, check=True)
        processes = groupby(map(json.loads, log.read_text().splitlines()), lambda row: row["pid"])
        return [{row["step"]: row["figures"] for row in rows} for _, rows in processes]

    options = ["--run-dir", "run", "--restarts", str(len(faults.split()))]
    if "hang" in faults:
        options += "--stall-after", "30"
    grpo_trace = str(Path(sys.executable).with_name("grpo-trace"))
    _, *attempts = run("job", [grpo_trace, *options, "--", "sh", "train.sh"], FAULTS=faults)
    evidence = [finding.evidence for finding in read_changes(work / "run")]
    unloadable = {each.get("unloadable") for each in evidence}
    taken = [path for path in _RESUMED.findall((work / "job.log").read_text()) if path not in unloadable]
    points = filter(None, (each.get("resume_point") for each in evidence))
    advised = {point["path"]: shlex.split(point["resume"]) for point in points}
    by_hand = {path: run("by-hand", [*command.argv, *advised[path]])[0] for path in dict.fromkeys(taken)}
    return [Resume(Path(path), figures, by_hand[path]) for path, figures in zip(taken, attempts, strict=True)]


@click.command()
@click.option("--need", type=click.Choice(["swift", "swift3"]), default="swift")
@click.option("--faults", default=FAULTS, show_default=True, help="Each with its step. A save is made every 2 steps.")
@click.option("--ranks", default=2)
@click.option("--work", type=Path, help="Keep the job's files there.")
@click.argument("extra", nargs=-1)
def main(need: str, faults: str, ranks: int, work: Path | None, extra: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        swift, folder = installation(need), (work or Path(scratch)).absolute()
        resumes = compare(swift, tiny_model(swift, folder), folder, faults, ranks, 10, extra)
    fatal = [fault for fault in faults.split() if not fault.startswith("rot")]
    for fault, each in zip(fatal, resumes, strict=True):
        verdict = "equal" if each.is_equal else "DIFFERENT"
        click.echo(f"{fault:8} from {each.checkpoint.name}, steps {list(each.restarted)}: {verdict}")
    sys.exit(not all(each.is_equal for each in resumes))


if __name__ == "__main__":
    main()
