"""The run directory of each job. Its name is the same on every node, so nodes with a shared disk write one run."""

import contextlib
import os
from pathlib import Path

from grpo_trace.agent.supervisor import nesting
from grpo_trace.errors import RunDirectoryError
from grpo_trace.sources.run_settings import Runtime
from grpo_trace.store import layout


class RunFolders:
    def __init__(self, own: Path, starter: Runtime) -> None:
        """`own` is the run of the command that has started the node."""
        self.parent = _parent_for_jobs(own, starter)
        self._own = own
        self._taken: set[Path] = set()
        """The private folders of the commands whose own run directory holds a job."""
        self._lent: dict[str, Path] = {}
        self._of_run: dict[str, Path] = {}

    def of_run(self, name: str) -> Path:
        return self._of_run.get(name, self.parent / name)

    def take(self, name: str, command: Runtime | None) -> Path:
        """The first job of a `grpo-trace` command is that command's run. A link leads the other nodes there."""
        usual = folder = self.parent / name
        with contextlib.suppress(OSError, ValueError, TypeError):  # the command has ended, or is of another release
            if command:
                folder = Path(command.settings.run_dir)
                if command.path in self._taken:
                    folder = _parent_for_jobs(folder, command) / name
                else:
                    self._taken.add(command.path)
                    self._lent[name] = command.path
                if folder != usual:
                    usual.symlink_to(folder)
        if folder == usual and usual.is_symlink():
            target = Path(os.readlink(usual))
            folder = target if target.is_dir() else self.parent / f"{name}.2"  # it is on another node's own disk
        with contextlib.suppress(RunDirectoryError):  # the agent tells of it, and tries again
            layout.create(folder)
        if folder.parent == self._own and self._own not in self._of_run.values():
            layout.mark_as_cluster(self._own)
        self._of_run[name] = folder
        return folder

    def release(self, name: str, is_used: bool) -> None:
        """A job that had no workers, such as a script's check of the cluster, leaves the command's run to the next."""
        if (command := self._lent.pop(name, None)) and not is_used:
            self._taken.discard(command)
            del self._of_run[name]
        link = self.parent / name
        if command and link.is_symlink():
            link.unlink(missing_ok=True)


def _parent_for_jobs(run_dir: Path, command: Runtime) -> Path:
    """Beside a run in the default folder, and inside one that the user has named."""
    config = nesting.config_of(command)
    is_default = config and not config.run_dir and run_dir.parent.name == layout.DEFAULT_PARENT.name
    return run_dir.parent if is_default else run_dir
