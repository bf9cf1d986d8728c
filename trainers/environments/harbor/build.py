"""Carries out a Dockerfile in a bubblewrap sandbox. What it cannot carry out, it refuses or notes."""

import glob
import posixpath
import re
import shlex
import shutil
import tarfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from ....importers.files.text import read_text
from .dockerfile import Instruction, expanded, ignored_by, instructions, words
from .sandbox import Unbuildable

CONTEXT = "/.context"  # Where the build sees environment/.

# Images that are only a system, for which the host's can stand in.
_PLAIN_IMAGE = re.compile(r"(.*/)?(ubuntu|debian|python|alpine|busybox|buildpack-deps)(-\d[\w.-]*)?([:@].*)?")
_IMAGE_OF_UV = "ghcr.io/astral-sh/uv"
_WITHOUT_EFFECT = ("CMD", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "STOPSIGNAL", "VOLUME")

# Runs a command in a folder with these variables, and raises `Unbuildable` if it fails.
Execute = Callable[[Sequence[str], str, Mapping[str, str]], Awaitable[None]]


def without_ignored(context: Path, copy: Path) -> Path:
    """The build context, or a `copy` of it if its .dockerignore leaves files out."""
    if not (context / ".dockerignore").is_file():
        return context
    is_ignored = ignored_by(read_text(context / ".dockerignore"))
    copy.mkdir(parents=True)
    for path in context.rglob("*"):
        relative = path.relative_to(context)
        if is_ignored(relative.as_posix()):
            continue
        (copy / relative).parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() and not path.is_symlink():
            (copy / relative).mkdir(exist_ok=True)
        else:
            shutil.copy2(path, copy / relative, follow_symlinks=False)
    return copy


class Build:
    """A build under way. Files are copied inside the sandbox, so no link can lead a copy out of it."""

    def __init__(self, context: Path, variables: Mapping[str, str], execute: Execute) -> None:
        self.variables = dict(variables)
        self.workdir = "/"
        self.notes: list[str] = []
        self._context = context.resolve()
        self._execute = execute
        self._arguments: dict[str, str] = {}
        self._shell = ["/bin/sh", "-c"]
        self._has_a_base = False

    @property
    def _known(self) -> dict[str, str]:
        return self._arguments | self.variables

    async def carry_out(self, dockerfile: str) -> None:
        for instruction in instructions(dockerfile):
            try:
                await self._take(instruction)
            except Unbuildable as error:
                raise Unbuildable(f"Dockerfile, line {instruction.line}, {instruction.name}: {error}") from None
        if not self._has_a_base:
            raise Unbuildable("its Dockerfile has no FROM")

    def start_from(self, image: str) -> None:
        if self._has_a_base:
            raise Unbuildable("a build of several stages needs Docker")
        if not _PLAIN_IMAGE.fullmatch(image):
            raise Unbuildable(f"the image {image} needs Docker")
        self._has_a_base = True
        self.notes.append("the image is not pulled, and this machine's programs and Python packages stand in for it")

    async def _take(self, instruction: Instruction) -> None:
        text = instruction.text
        match instruction.name:
            case "FROM" if text:
                self.start_from(words(text, self._known)[0])
            case "ARG":
                defaults = (word.split("=", 1) for word in words(text, self._known) if "=" in word)
                self._arguments.update((name, value) for name, value in defaults)
            case "ENV" if text:
                self.variables |= self._assignments(text)
            case "WORKDIR":
                self.workdir = self._absolute(expanded(text, self._known))
                await self._execute(["mkdir", "-p", self.workdir], "/", {})
            case "SHELL" if instruction.as_list:
                self._shell = instruction.as_list
            case "RUN":
                await self._run(instruction)
            case "COPY" if instruction.flags.get("--from", "").startswith(_IMAGE_OF_UV):
                self.notes.append("uv is not copied, and only the build and the verifier have a stand-in for it")
            case "COPY" | "ADD":
                await self._copy(instruction)
            case "USER":
                if expanded(text, self._known).partition(":")[0] not in ("root", "0"):
                    self.notes.append("USER is not applied, and all runs as one user")
            case "ENTRYPOINT" if instruction.as_list == []:
                pass
            case name if name in _WITHOUT_EFFECT:
                self.notes.append(f"{name} is not applied")
            case _:
                raise Unbuildable("bubblewrap cannot carry this out")

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.workdir, path))

    def _assignments(self, text: str) -> dict[str, str]:
        name = text.split()[0]
        if "=" not in name:  # The older form, with one name.
            return {name: expanded(text.removeprefix(name).strip(), self._known)}
        pairs = [word.partition("=") for word in words(text, self._known)]
        if not all(name.isidentifier() and equals for name, equals, _ in pairs):
            raise Unbuildable("it should be NAME=VALUE, with names that a shell can hold")
        return {name: value for name, _, value in pairs}

    async def _run(self, instruction: Instruction) -> None:
        for flag, value in instruction.flags.items():
            is_a_cache = flag == "--mount" and all("type=cache" in mount for mount in value.split())
            if not is_a_cache and flag != "--network":
                raise Unbuildable(f"{flag} needs Docker")
        script = "\n".join([instruction.text, *instruction.heredocs])
        if re.fullmatch(r"<<\S+", instruction.text):  # The heredoc is the script.
            script = "\n".join(instruction.heredocs[:-1])
        shell = [*script.split("\n")[0][2:].split(), "-c"] if script.startswith("#!") else self._shell
        await self._execute(instruction.as_list or [*shell, script], self.workdir, self._known)

    async def _copy(self, instruction: Instruction) -> None:
        unknown = instruction.flags.keys() - {"--chown", "--chmod", "--link"}
        if unknown or instruction.heredocs:
            raise Unbuildable(f"{min(unknown, default='a heredoc')} needs Docker")
        if "--chown" in instruction.flags:
            self.notes.append("--chown is not applied, and all runs as one user")
        listed = instruction.as_list
        paths = [expanded(one, self._known) for one in listed] if listed else words(instruction.text, self._known)
        if len(paths) < 2:
            raise Unbuildable("it needs a source and a destination")
        sources = [source for pattern in paths[:-1] for source in self._sources(pattern)]
        if instruction.name == "ADD" and any(source.is_file() and tarfile.is_tarfile(source) for source in sources):
            raise Unbuildable("unpacking an archive needs Docker")
        is_a_folder = paths[-1].endswith(("/", "/.")) or paths[-1] == "." or len(sources) > 1
        target = self._absolute(paths[-1])
        lines = [self._copying(source, target, instruction.flags.get("--chmod"), is_a_folder) for source in sources]
        await self._execute(["bash", "-ec", "\n".join(lines)], "/", {})

    def _sources(self, pattern: str) -> list[Path]:
        if "://" in pattern:
            raise Unbuildable(f"{pattern} needs the network")
        relative = posixpath.normpath(pattern.lstrip("/") or ".")
        if relative.split("/")[0] == "..":
            raise Unbuildable(f"{pattern} is outside {self._context.name}/")
        names = sorted(glob.glob(relative, root_dir=self._context, include_hidden=True))  # noqa: PTH207 It takes ".".
        sources = [self._context / name for name in names]
        if not all(source.resolve().is_relative_to(self._context) for source in sources):
            raise Unbuildable(f"{pattern} is a link to outside {self._context.name}/")
        if not sources and not re.search(r"[*?\[]", pattern):
            raise Unbuildable(f"{self._context.name}/ has no {pattern}")
        return sources

    def _copying(self, source: Path, target: str, mode: str | None, is_a_folder: bool) -> str:
        """Bash that copies a file, or what a folder holds."""
        inside = shlex.quote(posixpath.join(CONTEXT, source.resolve().relative_to(self._context)))
        to = shlex.quote(target)
        copy = "cp -dR --remove-destination --preserve=mode,timestamps"
        if source.is_dir():
            each = f"find {inside} -mindepth 1 -maxdepth 1 -exec {copy} -t {to} {{}} +"
            copied = f"find {inside} -mindepth 1 ! -type l -printf '%P\\0' | (cd {to} && xargs -0r chmod"
            return f"mkdir -p {to}\n{each}\n{copied} {shlex.quote(mode or 'u+w')})"
        within = shlex.quote(posixpath.join(target, source.name))
        choose = f"to={within}" if is_a_folder else f"if [ -d {to} ]; then to={within}; else to={to}; fi"
        return f'{choose}\nmkdir -p "${{to%/*}}/"\n{copy} {inside} "$to"\nchmod {shlex.quote(mode or "u+w")} "$to"'
