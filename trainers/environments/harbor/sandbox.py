"""What a sandbox does for one rollout, and what the two kinds share."""

import os
import re
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

from ....importers.tasks.harbor_folder import HarborTask
from .shell import Ran

TEST_SCRIPT = "/tests/test.sh"
LOG_BYTES = 4096  # Of a build's or a verifier's output, which is read only to explain a failure.
_HOST_VARIABLE = re.compile(r"\$\{[^}:]+(?::-(.*))?\}")


class Unbuildable(Exception):
    """The sandbox cannot give a task the environment that it asks for."""


class Sandbox(ABC):
    """One rollout's files and processes. Use it in one thread, and always `close` it.

    `notes` say what of the task was not applied, in words that are the same for all tasks.
    """

    def __init__(self, task: HarborTask) -> None:
        self.task = task
        self.notes: list[str] = []
        self.scratch = Path(tempfile.mkdtemp(prefix="rubricdb-sandbox-"))
        self.results = self.scratch / "verifier"  # The verifier's /logs/verifier, once it has run.

    @abstractmethod
    async def build(self) -> None:
        """Makes the task's environment, or raises `Unbuildable`."""

    @abstractmethod
    async def check(self) -> None:
        """Raises `Unbuildable` if the task cannot be built, or its verifier is known to lack something."""

    @abstractmethod
    async def run(self, command: str, timeout_s: float, max_bytes: int) -> Ran:
        """Runs a command of the policy's. If it gives no status, all of the policy's processes have been ended."""

    @abstractmethod
    async def verify(self) -> Ran:
        """Ends the policy's processes, and runs the tests on the files that it left."""

    def close(self) -> None:
        remove(self.scratch)

    def copy_of_tests(self) -> Path:
        copy = shutil.copytree(self.task.tests, self.scratch / "tests", symlinks=True)
        script = Path(copy, "test.sh")
        Path(copy).chmod(0o755)
        script.unlink()  # It may be a link, whose target the sandbox cannot see.
        shutil.copyfile(self.task.tests / "test.sh", script)
        script.chmod(0o755)
        return Path(copy)


def remove(path: Path) -> None:
    """Deletes whatever is there, and follows no link. `rm` copes with a depth that `shutil.rmtree` does not."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    tools = {"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"}
    subprocess.run(["chmod", "-R", "u+rwx", "--", path.absolute()], env=tools, capture_output=True, check=False)
    subprocess.run(["rm", "-rf", "--", path.absolute()], env=tools, capture_output=True, check=True)


def without_host_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Harbor fills in `${NAME}` from the host. Here it is left unset, and `${NAME:-default}` is its default."""
    kept = {}
    for name, value in variables.items():
        template = _HOST_VARIABLE.fullmatch(value)
        if template is None or template[1] is not None:
            kept[name] = template[1] if template else value
    return kept
