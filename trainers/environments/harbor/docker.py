"""The sandbox of a Docker engine, through the `docker` command: one container for each rollout."""

import shutil
import subprocess
import uuid
from functools import cache
from pathlib import Path

from ....importers.tasks.harbor_folder import HarborTask
from .installs import installs_in, script_of
from .sandbox import LOG_BYTES, TEST_SCRIPT, Sandbox, Unbuildable, without_host_variables
from .shell import Ran, Shell, script_for

_PATIENCE_S = 60.0
_ISOLATION = ("--network", "none", "--security-opt", "no-new-privileges", "--pids-limit", "4096")
_FRESH_FOLDERS = 'rm -rf "$@" && mkdir -p "$@" && chmod 777 /logs/verifier'


class DockerFailed(Exception):
    """A `docker` command failed, or gave no answer in time."""


def _docker(*arguments: str | Path, timeout_s: float = _PATIENCE_S) -> str:
    try:
        done = subprocess.run(["docker", *arguments], input=b"", capture_output=True, timeout=timeout_s, check=False)
    except subprocess.TimeoutExpired:
        raise DockerFailed(f"docker {arguments[0]} gave no answer within {timeout_s:g} s") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise DockerFailed(f"docker {arguments[0]} failed: {said[-300:]}")
    return done.stdout.decode().strip()


def why_no_docker() -> str | None:
    if shutil.which("docker") is None:
        return "docker is not installed"
    try:
        _docker("version")  # It fails with a client alone.
    except DockerFailed as error:
        return f"no Docker engine answers ({error})"
    return None


@cache
def _image(name: str | None, context: Path, timeout_s: float) -> str:
    """The task's image, pulled or built. The engine keeps it."""
    try:
        if name is None:
            return _docker("build", "--quiet", "--label", "rubricdb", context, timeout_s=timeout_s)
        if not _docker("images", "--quiet", "--", name):
            _docker("pull", "--quiet", "--", name, timeout_s=timeout_s)
    except DockerFailed as error:
        raise Unbuildable(str(error)) from None
    return name


class DockerSandbox(Sandbox):
    """The policy and then the verifier work in one container, as in Harbor. Nothing of the host is mounted in it."""

    def __init__(self, task: HarborTask, *, verifier_network: bool | None, keep_processes: bool) -> None:
        self._container = f"rubricdb-{uuid.uuid4().hex}"
        super().__init__(task, teardown=f"docker rm --force --volumes {self._container}")
        self._verifier_network = verifier_network
        self._keep_processes = keep_processes
        self._shell: Shell | None = None

    async def build(self) -> None:
        settings = self.task.config.environment
        image = _image(settings.docker_image, self.task.context.absolute(), settings.build_timeout_sec)
        limits = ["--cpus", f"{settings.cpus:g}"] if settings.cpus else []
        limits += ["--memory", f"{settings.memory_mb}m"] if settings.memory_mb else []
        variables = [f"--env={name}={value}" for name, value in without_host_variables(settings.env).items()]
        options = ["--detach", "--init", "--name", self._container, "--label", "rubricdb", *_ISOLATION, *limits]
        _docker("run", *options, *variables, "--", image, "sh", "-c", "sleep infinity")

    async def check(self) -> None:
        verifies = self.task.separate_verifier is None
        if verifies and self._verifier_network is None and any(installs_in(script_of(self.task))):
            raise Unbuildable(
                "tests/test.sh downloads packages. Set the option verifier_network: true lets it, "
                "and false says that the image has them"
            )
        try:
            await self.build()
        except DockerFailed as error:
            raise Unbuildable(str(error)) from None
        ran = await self.run("true", _PATIENCE_S, LOG_BYTES)
        if ran.status != 0:
            raise Unbuildable(f"bash does not run in its container: {ran.last_words}")

    def _enter(self, user: str | int | None) -> Shell:
        as_user = [] if user is None else [f"--user={user}"]
        return Shell(["docker", "exec", "--interactive", *as_user, self._container])

    def _leave(self) -> None:
        if self._shell:
            self._shell.close()
            self._shell = None

    def end_processes(self) -> None:
        self._leave()
        _docker("restart", "-t", "0", self._container)

    async def run(self, command: str, timeout_s: float, max_bytes: int) -> Ran:
        self._shell = self._shell or self._enter(self.task.config.agent.user)
        script = script_for(["bash", "-c", command], self.task.config.environment.workdir, {})
        ran = await self._shell.run(script, timeout_s, max_bytes)
        if ran.status is None:
            self.end_processes()
        return ran

    async def verify(self) -> Ran:
        config = self.task.config
        container = self._container
        if not self._keep_processes:
            self.end_processes()
        fresh = ["/logs/verifier"] if self.task.has_tests_built_in else ["/logs/verifier", "/tests"]
        _docker("exec", "--user=0", container, "sh", "-c", _FRESH_FOLDERS, "sh", *fresh)
        _docker("cp", f"{self.copy_of_tests()}/.", f"{container}:/tests")
        if self._verifier_network:
            _docker("network", "disconnect", "none", container)
            _docker("network", "connect", "bridge", container)
        script = script_for([TEST_SCRIPT], config.environment.workdir, without_host_variables(config.verifier.env))
        shell = self._enter(config.verifier.user)
        try:
            ran = await shell.run(script, config.verifier.timeout_sec, LOG_BYTES)
        finally:
            shell.close()
        self.results.mkdir()
        _docker("cp", f"{container}:/logs/verifier/.", self.results)
        return ran

    def take(self, path: str, to: Path) -> None:
        if _docker("exec", "--user=0", self._container, "sh", "-c", '[ ! -e "$0" ] || echo there', path):
            _docker("cp", f"{self._container}:{path}", to)

    def put(self, source: Path, path: str) -> None:
        _docker("exec", "--user=0", self._container, "sh", "-c", 'rm -rf "$0" && mkdir -p "${0%/*}/"', path)
        _docker("cp", source, f"{self._container}:{path}")

    def close(self) -> None:
        self._leave()
        super().close()
