"""What a task asks for that neither sandbox gives: some of it is refused, and the rest is noted."""

import posixpath
import re

import yaml

from ....importers.files.text import read_text
from ....importers.tasks.harbor_folder import HarborTask
from .sandbox import Unbuildable, without_host_variables

_COMPOSE_FILES = ("docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml")
_REFUSED = ("environment.gpus", "environment.tpu", "environment.mcp_servers")
# Settings that are met if they have these values.
_MET_BY = {"os": "linux", "network_mode": "no-network"}


def require_supported(task: HarborTask) -> None:
    unread = task.config.unread
    refused = [name for name in _REFUSED if name in unread]
    refused += [name for name in ["environment.os"] if not _is_met(task, name)]
    if refused:
        raise Unbuildable(f"task.toml sets {refused[0]}, which is not supported")
    if len(_services(task)) > 1:
        raise Unbuildable("its compose file has several services, and a sandbox is one container")
    if not task.dockerfile.is_file() and not task.config.environment.docker_image:
        raise Unbuildable("it has no environment/Dockerfile, and no docker_image")
    if task.context.resolve() != task.folder.resolve() / task.context.name:
        raise Unbuildable(f"{task.context.name}/ is a link, through which a build could copy other files")
    for folder in () if task.has_tests_built_in else (task.tests, task.folder / "solution"):
        if folder.resolve().is_relative_to(task.context.resolve()):
            raise Unbuildable(f"{folder.name}/ is a link into environment/, where the policy could read it")
    for path in task.artifacts if task.separate_verifier else ():
        if not re.fullmatch(r"(/[^/\0]+)+", path) or posixpath.normpath(path) != path:
            raise Unbuildable(f"the artifact {path or '/'} should be a plain absolute path below /")


def unapplied(task: HarborTask) -> list[str]:
    config = task.config
    notes = [f"{name} is not applied" for name in config.unread if not _is_met(task, name)]
    if config.artifacts:
        notes.append("artifacts are not kept after a rollout")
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
