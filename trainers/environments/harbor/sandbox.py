"""What a sandbox does for one rollout, and what the two kinds share."""

import codecs
import os
import re
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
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

    def __init__(self, task: HarborTask, teardown: str = ":") -> None:
        self.task = task
        self.notes: list[str] = []
        self._scratch = Scratch(teardown)
        self.scratch = self._scratch.path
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

    @abstractmethod
    def end_processes(self) -> None:
        """Returns once nothing runs in the sandbox."""

    @abstractmethod
    def take(self, path: str, to: Path) -> None:
        """Puts what is at a path of the sandbox's, if anything is, at the host's path `to`."""

    @abstractmethod
    def put(self, source: Path, path: str) -> None:
        """Puts a file or a folder of the host's in place of what is at a path of the sandbox's."""

    def hand_artifacts_to(self, verifier: "Sandbox") -> None:
        """Only files and folders are handed over, since a link could lead a test to its own answers."""
        for number, path in enumerate(self.task.artifacts):
            held = self.scratch / f"artifact-{number}"
            self.take(path, held)
            if held.is_symlink() or not held.exists():
                continue
            _on_the_host("chmod", "-R", "u+rwX", held)
            _on_the_host("find", held, "!", "-type", "f", "!", "-type", "d", "-delete")
            if held.exists():
                verifier.put(held, path)

    def close(self) -> None:
        self._scratch.close()

    def copy_of_tests(self, edit: Callable[[bytes], bytes] = bytes) -> Path:
        """Its shell scripts can be run, even if they were saved on Windows."""
        copy = Path(shutil.copytree(self.task.tests, self.scratch / "tests", symlinks=True))
        _on_the_host("chmod", "-R", "u+w,a+rX", copy)
        for script in filter(Path.is_file, self.task.tests.rglob("*.sh")):
            text = script.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
            runnable = copy / script.relative_to(self.task.tests)
            runnable.unlink()  # It may be a link, whose target the sandbox cannot see.
            runnable.write_bytes(edit(text))
            runnable.chmod(0o755)
        return copy


class Scratch:
    """A temporary folder. A small process runs `teardown` and deletes it: at `close`, or when this process dies."""

    def __init__(self, teardown: str = ":") -> None:
        self.path = Path(tempfile.mkdtemp(prefix="rubricdb-sandbox-"))
        # After a kill, the sandbox's processes may write for a moment longer.
        delete = 'delete() { chmod -R u+rwx "$0"; rm -rf "$0"; }; delete || { sleep 2; delete; }'
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", f"read -r _; {teardown}; {delete}", self.path],
            env=_with_tools(),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def close(self) -> None:
        self._janitor.communicate(b"\n")
        remove(self.path)  # Raises if it is still there and cannot be deleted.


def _with_tools() -> dict[str, str]:
    return {**os.environ, "PATH": f"{os.environ.get('PATH', '')}:{os.defpath}".lstrip(":")}


def _on_the_host(*command: str | Path) -> None:
    """Runs a file tool. These follow no link within a folder, and cope with a depth that `shutil` does not."""
    subprocess.run(command, env=_with_tools(), capture_output=True, check=True)


def remove(path: Path) -> None:
    """Deletes whatever is there, and follows no link."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    with suppress(subprocess.CalledProcessError):
        _on_the_host("chmod", "-R", "u+rwx", path.absolute())
    _on_the_host("rm", "-rf", path.absolute())


def without_host_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Harbor fills in `${NAME}` from the host. Here it is left unset, and `${NAME:-default}` is its default."""
    kept = {}
    for name, value in variables.items():
        template = _HOST_VARIABLE.fullmatch(value)
        if template is None or template[1] is not None:
            kept[name] = template[1] if template else value
    return kept
