"""What the supervisor hands to the agent and the sidecars, through a private folder on local storage."""

import contextlib
import fcntl
import json
import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from grpo_trace.language import Language

RUNTIME_PREFIX = "grpo-trace-"
# A container's default of 64 MB is scarce, and NCCL and the DataLoader need it.
_ROOMY_SHM = 1 << 30
# A Unix socket's path holds 107 bytes, and the longest of ours adds about 50 to its parent.
_LONGEST_PARENT = 50
# Taken beforehand, so that the agent hears of the job's end though the disk has filled.
_ROOM_FOR_EVENTS = 1 << 14


@dataclass(frozen=True)
class Options:
    """The run options of the command line."""

    stall_after: float | None = None
    kill_on_stall: bool = False
    keep_text: bool = False
    guards: Sequence[str] = ()
    metrics_port: int | None = None
    language: Language = "en"
    hub: str = ""
    restarts: int = 0
    resume: bool = False
    name: str = ""
    ignored: Sequence[str] = ()
    tensorboard: str = ""


@dataclass(frozen=True)
class Endpoints:
    """URLs can hold secrets, so these reach the agent through a pipe and never a file."""

    otlp: str | None = None
    webhooks: Sequence[str] = ()


@dataclass(frozen=True)
class Settings:
    job: str
    options: Options
    command: list[str]
    """With secrets removed."""
    run_dir: str
    supervisor_pid: int
    job_pid: int
    started: float
    clock_offset: float
    job_started_tick: int = 0
    """When the command began, as /proc gives it."""
    lacks_parent: bool = False
    """The disk was too full to make the folder that holds the run directory."""
    cluster_job: str = ""
    """The job's id, on a cluster that outlives it. `job_pid` is then its driver, or 0 unless that is traced here."""
    cluster_run: str = ""
    """The name by which that job's nodes meet at the hub."""
    driver_pid: int = 0
    """Of that job, if it is on this node."""
    loop: str = ""
    """A digest of the command, by which `--resume` knows a user's own loop again."""

    def clock(self, monotonic: float | None = None) -> float:
        """Unix time that never jumps: the monotonic clock, set once to the wall clock."""
        return round((time.monotonic() if monotonic is None else monotonic) + self.clock_offset, 6)


class Runtime:
    """The private folder. It lasts as long as the run, so an agent that is started again finds all that it needs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.journals = path / "journals"
        self.uplink = path / "uplink.json"
        self.supervisor_events = path / "supervisor.jsonl"
        self.killed = path / "killed"
        self.node_name = path / "node"
        self.orders = path / "orders"
        self.relayed_output = path / "relayed-output"
        self.passed_events = path / "passed-events.jsonl"
        self.holding: tuple[int, ...] = ()

    @classmethod
    def create(cls) -> "Runtime | None":
        """None where no local disk has room."""
        parents = ["/tmp"]
        with contextlib.suppress(OSError):
            parents.insert(0, tempfile.gettempdir())
        if Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free >= _ROOMY_SHM:
            parents.insert(0, "/dev/shm")
        for parent in (parent for parent in parents if len(os.fsencode(parent)) <= _LONGEST_PARENT):
            with contextlib.suppress(OSError), contextlib.ExitStack() as undoing:
                runtime = cls(Path(tempfile.mkdtemp(prefix=RUNTIME_PREFIX, dir=parent)))
                undoing.callback(runtime.remove)
                runtime.journals.mkdir()
                runtime.supervisor_events.write_bytes(bytes(_ROOM_FOR_EVENTS))
                undoing.pop_all()
                runtime.hold()
                return runtime
        return None

    @property
    def lock(self) -> Path:
        """Named for this boot of this machine, since a lock on a shared disk may not show on another."""
        return self.path / f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}.lock"

    def hold(self) -> None:
        """Shows that the folder is in use, for as long as any process has the descriptor."""
        with contextlib.suppress(OSError):
            draft = self.path / "lock.draft"
            descriptor = os.open(draft, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            draft.rename(self.lock)
            self.holding = (descriptor,)

    def save(self, settings: Settings) -> None:
        (self.path / "settings.json").write_text(json.dumps(asdict(settings)))

    @cached_property
    def settings(self) -> Settings:
        fields = json.loads((self.path / "settings.json").read_text())
        return Settings(**{**fields, "options": Options(**fields["options"])})

    def files_of_the_dead(self) -> set[str]:
        """Among the journals, the name of each process's file begins with its pid."""
        try:
            owners = {name: name.partition(".")[0] for name in os.listdir(self.journals)}
        except OSError:
            return set()
        return {name for name, pid in owners.items() if pid.isdecimal() and not os.path.exists(f"/proc/{pid}")}

    def remove_files(self, names: set[str]) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                (self.journals / name).unlink()

    def remove(self) -> None:
        """Under another name, so that no process that the job has left running adds a file meanwhile."""
        doomed = self.path
        with contextlib.suppress(OSError):
            doomed = self.path.rename(f"{self.path}.gone")
        shutil.rmtree(doomed, ignore_errors=True)


def sweep_abandoned(parent: Path) -> None:
    """Removes the folders of earlier runs whose supervisor and agent were both killed. They take up memory."""
    for runtime in map(Runtime, parent.glob(f"{RUNTIME_PREFIX}*")):
        with contextlib.suppress(OSError):
            if runtime.path.lstat().st_uid == os.getuid():
                with runtime.lock.open("r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    runtime.remove()
