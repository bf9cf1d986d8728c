"""The sandbox that needs no daemon and no root. It has no images: it builds on this machine's own programs."""

import asyncio
import os
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ....importers.files.text import read_text
from ....importers.tasks.harbor_folder import HarborTask
from . import offline
from .build import CONTEXT, Build, without_ignored
from .host import Host, apt_packages
from .installs import installs_in, script_of
from .jail import Jail
from .results import NOT_INSTALLED
from .sandbox import LOG_BYTES, TEST_SCRIPT, Sandbox, Scratch, Unbuildable, without_host_variables
from .shell import Ran, script_for

_STAND_INS = "/.offline"
_FOLDERS = (
    *("/root", "/home", "/tmp", "/opt", "/mnt", "/run", "/srv", "/var/lib", "/var/log", "/var/tmp", "/usr/src"),
    *("/usr/local/bin", "/usr/local/lib", "/usr/local/share", "/logs/agent", "/logs/artifacts", "/logs/verifier"),
)
_FILES = {
    "/etc/passwd": "root:x:0:0:root:/root:/bin/bash\n",
    "/etc/group": "root:x:0:\n",
    "/etc/hosts": "127.0.0.1 localhost sandbox\n",
}
# What the loader, or a pytest that is run on /tests, would take orders from.
_HOOKS = (
    *("/etc/ld.so.preload", "/conftest.py", "/__init__.py", "/pytest.ini", "/.pytest.ini", "/pytest.toml"),
    *("/.pytest.toml", "/pyproject.toml", "/tox.ini", "/setup.cfg", "/setup.py"),
)
_NO_RETRIES = {"PIP_RETRIES": "0", "npm_config_fetch_retries": "0"}  # Or they wait minutes for a network.
_PROBE_S = 60.0
# Where a script says `python -m pip` or `python -m pytest`, offline.py takes the place of `-m`.
_PIP_INSTALL = re.compile(r"(python[\d.]* +)-m +(?=pip +install\b)")
_PIP_OR_PYTEST = re.compile(rb"(python[\d.]*\"? +(?:-[A-Za-z]+ +)*)-m +(?=(?:pip|pytest)\s)")
_TO_THE_STAND_IN = rf"\1{_STAND_INS}/offline.py "


def why_no_bubblewrap(host: Host) -> str | None:
    if shutil.which("bwrap") is None:
        return "bwrap is not installed (apt-get install bubblewrap)"
    scratch = Scratch()
    jail = Jail(scratch.path, host)
    try:
        ran = asyncio.run(jail.run(script_for(["python3", "-c", ""], "/", {"PATH": host.path}), _PROBE_S, LOG_BYTES))
    finally:
        jail.stop()
        scratch.close()
    return None if ran.status == 0 else f"bwrap, which needs user namespaces, does not work here ({ran.last_words})"


class BubblewrapSandbox(Sandbox):
    """Builds the task's files in a folder of its own, which the policy and then the verifier get as their root."""

    def __init__(self, task: HarborTask, host: Host) -> None:
        super().__init__(task)
        self._host = host
        self._jail = Jail(self.scratch, host)
        self._stand_ins = self.scratch / "offline"
        self._variables = {"PATH": host.path, "HOME": "/root", "LANG": "C.UTF-8", **_NO_RETRIES}
        self._workdir = "/"
        self._deadline = time.monotonic() + task.config.environment.build_timeout_sec
        self._unused_hooks: list[str] = []

    async def build(self) -> None:
        settings = self.task.config.environment
        self._require_hidden()
        self._lay_out()
        context = without_ignored(self.task.context, self.scratch / "context" / self.task.context.name)
        self._jail.mount({_STAND_INS: self._stand_ins} | ({CONTEXT: context} if context.is_dir() else {}), {})
        build = Build(context, self._variables, self._execute)
        if self.task.dockerfile.is_file():
            await build.carry_out(read_text(self.task.dockerfile))
        else:
            build.start_from(settings.docker_image or "")
        self._variables = build.variables | without_host_variables(settings.env)
        self._workdir = settings.workdir or build.workdir
        self._jail.mount({}, {})
        hooks = (*_HOOKS, *self._host.python_hooks)
        self._unused_hooks = [path for path in hooks if not os.path.lexists(self._jail.place_of(path))]
        self.notes += [*build.notes, *self._unapplied_settings()]

    async def check(self) -> None:
        await self.build()
        if self.task.separate_verifier:
            return
        script = script_of(self.task)
        needed = installs_in(script)
        needed.pip.extend(["pytest"] if re.search(r"(?<![\w./-])pytest\s", script) else [])
        needed.pip.extend(["pytest-json-ctrf"] if "--ctrf" in script else [])
        self._jail.mount({_STAND_INS: self._stand_ins}, {})
        for program, packages in (("apt-get", needed.apt), ("pip", needed.pip)):
            try:
                if packages:
                    await self._execute([program, "install", *dict.fromkeys(packages)], "/", self._variables)
            except Unbuildable as error:
                raise Unbuildable(f"tests/test.sh: {error}") from None

    def _require_hidden(self) -> None:
        for folder in (self.task.tests, self.task.folder / "solution", self.scratch):
            mount = self._host.shows(folder)
            if mount:
                raise Unbuildable(f"the policy could read {folder}, since the sandbox shows {mount}")

    def _unapplied_settings(self) -> list[str]:
        config = self.task.config
        given = {
            "environment.cpus": config.environment.cpus,
            "environment.memory_mb": config.environment.memory_mb,
            "agent.user": config.agent.user not in (None, "root", 0),
            "verifier.user": config.verifier.user not in (None, "root", 0),
        }
        return [f"{name} is not applied" for name, value in given.items() if value]

    def _lay_out(self) -> None:
        for folder in _FOLDERS:
            self._jail.folder(folder)
        for path, text in _FILES.items():
            self._jail.clear(path).write_text(text, "utf-8")
        (self._stand_ins / "bin").mkdir(parents=True)
        shutil.copyfile(offline.__file__, self._stand_ins / "offline.py")
        (self._stand_ins / offline.APT_PACKAGES).write_text(apt_packages(), "utf-8")
        for program in offline.PROGRAMS:
            path = self._stand_ins / "bin" / program
            path.write_text(f'#!/bin/sh\nexec python3 -I {_STAND_INS}/offline.py {program} "$@"\n', "utf-8")
            path.chmod(0o755)

    def _with_stand_ins(self, variables: Mapping[str, str]) -> dict[str, str]:
        return {**variables, "PATH": f"{_STAND_INS}/bin:{variables.get('PATH', self._host.path)}"}

    async def _execute(self, command: Sequence[str], workdir: str, variables: Mapping[str, str]) -> None:
        command = [_PIP_INSTALL.sub(_TO_THE_STAND_IN, word) for word in command]
        script = script_for(command, workdir, self._with_stand_ins(variables))
        ran = await self._jail.run(script, self._deadline - time.monotonic(), LOG_BYTES)
        if ran.timed_out:
            raise Unbuildable(f"it ran past build_timeout_sec, {self.task.config.environment.build_timeout_sec:g} s")
        if ran.status != 0:
            raise Unbuildable(ran.last_words or f"it ended with status {ran.status}")

    async def run(self, command: str, timeout_s: float, max_bytes: int) -> Ran:
        script = script_for(["/bin/bash", "-c", command], self._workdir, self._variables)
        return await self._jail.run(script, timeout_s, max_bytes)

    async def verify(self) -> Ran:
        settings = self.task.config.verifier
        self.results.mkdir()
        tests = self.copy_of_tests(partial(_PIP_OR_PYTEST.sub, _TO_THE_STAND_IN.encode()))
        shown = {TEST_SCRIPT: tests / "test.sh"} if self.task.has_tests_built_in else {"/tests": tests}
        self._jail.mount({_STAND_INS: self._stand_ins}, {**shown, "/logs/verifier": self.results})
        for path in self._unused_hooks:
            self._jail.clear(path)
        own = {"PYTHONNOUSERSITE": "1", offline.REPORT_TO: f"/logs/verifier/{NOT_INSTALLED}"}
        variables = self._with_stand_ins(self._variables | own | without_host_variables(settings.env))
        ran = await self._jail.run(script_for([TEST_SCRIPT], self._workdir, variables), settings.timeout_sec, LOG_BYTES)
        self._jail.stop()
        return ran

    def end_processes(self) -> None:
        self._jail.stop()

    def take(self, path: str, to: Path) -> None:
        place = self._jail.place_of(path)
        if place.is_dir() and not place.is_symlink():
            self._jail.folder(path)  # Only a folder that can be written can be moved.
        with suppress(FileNotFoundError):
            place.rename(to)

    def put(self, source: Path, path: str) -> None:
        source.rename(self._jail.clear(path))

    def close(self) -> None:
        self._jail.stop()
        super().close()
