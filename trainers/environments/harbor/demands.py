"""What a task asks for that neither sandbox gives: some of it is refused, and the rest is noted."""

import yaml

from ....importers.files.text import read_text
from ....importers.tasks.harbor_folder import HarborTask
from .sandbox import Unbuildable, without_host_variables

_COMPOSE_FILES = ("docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml")
_REFUSED = ("environment.gpus", "environment.tpu", "environment.mcp_servers", "verifier.environment")
# Settings that are met if they have these values.
_MET_BY = {"os": "linux", "environment_mode": "shared", "network_mode": "no-network"}


def require_supported(task: HarborTask) -> None:
    unread = task.config.unread
    refused = [name for name in _REFUSED if name in unread]
    refused += [name for name in ("environment.os", "verifier.environment_mode") if not _is_met(task, name)]
    if refused:
        raise Unbuildable(f"task.toml sets {refused[0]}, which is not supported")
    if len(_services(task)) > 1:
        raise Unbuildable("its compose file has several services, and a sandbox is one container")
    if not task.dockerfile.is_file() and not task.config.environment.docker_image:
        raise Unbuildable("it has no environment/Dockerfile, and no docker_image")
    if task.context.resolve() != task.folder.resolve() / task.context.name:
        raise Unbuildable("environment/ is a link, through which a build could copy other files")
    for folder in (task.tests, task.folder / "solution"):
        if folder.resolve().is_relative_to(task.context.resolve()):
            raise Unbuildable(f"{folder.name}/ is a link into environment/, where the policy could read it")
    if b"\r\n" in (task.tests / "test.sh").read_bytes():
        raise Unbuildable("tests/test.sh has Windows line ends, with which bash cannot run it")


def unapplied(task: HarborTask) -> list[str]:
    config = task.config
    notes = [f"{name} is not applied" for name in config.unread if not _is_met(task, name)]
    for table, variables in (("environment", config.environment.env), ("verifier", config.verifier.env)):
        unset = variables.keys() - without_host_variables(variables).keys()
        notes += [
            f"{table}.env.{name} is left unset, since no variable of the host is passed on" for name in sorted(unset)
        ]
    return notes + (["the compose file is not applied"] if _services(task) else [])


def _is_met(task: HarborTask, name: str) -> bool:
    value = task.config.unread.get(name)
    return value is None or value == _MET_BY.get(name.rpartition(".")[2])


def _services(task: HarborTask) -> set[str]:
    """Those of its compose file, if it has one. Harbor always adds `main`."""
    path = next((task.context / name for name in _COMPOSE_FILES if (task.context / name).is_file()), None)
    try:
        return {"main", *(yaml.safe_load(read_text(path)).get("services") or ())} if path else set()
    except (yaml.YAMLError, AttributeError, TypeError):
        raise Unbuildable("its compose file cannot be read") from None
