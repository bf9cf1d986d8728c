"""Starts and ends bubblewrap on a folder that serves as the root of its file system."""

import json
import os
import shutil
import signal
import stat
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from .host import Host
from .sandbox import remove
from .shell import Ran, Shell

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--uid", "0", "--gid", "0", "--cap-drop", "ALL", "--hostname", "sandbox"),
    *("--as-pid-1", "--new-session", "--die-with-parent"),
)
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")


@cache
def _newer_flags(bwrap: str) -> list[str]:
    usage = subprocess.run([bwrap, "--help"], capture_output=True, text=True, check=False).stdout
    return [flag for flag in ["--disable-userns"] if flag in usage]


def _own_devices(folder: Path) -> dict[str, Path]:
    """Copies of /dev/null and the like, for root, who owns the host's and so could change their modes from inside."""
    if os.geteuid() != 0:
        return {}
    try:
        folder.mkdir()
        for name in _DEVICES:
            os.mknod(folder / name, stat.S_IFCHR | 0o666, Path("/dev", name).stat().st_rdev)
        (folder / "null").read_bytes()
    except OSError:  # The file system allows no devices.
        return {}
    return {f"/dev/{name}": folder / name for name in _DEVICES}


class Jail:
    """A root folder, and the shell that runs in it. The host touches the folder only while nothing runs there."""

    def __init__(self, scratch: Path, host: Host) -> None:
        self._root = scratch / "root"
        self._root.mkdir()
        self._host = host
        self._devices = _own_devices(scratch / "dev")
        self._shell: Shell | None = None
        self._first_process: int | None = None
        self._read_only: Mapping[str, Path] = {}
        self._writable: Mapping[str, Path] = {}

    def mount(self, read_only: Mapping[str, Path], writable: Mapping[str, Path]) -> None:
        """Ends all that runs. Later commands see these folders of the host, and no earlier ones."""
        self.stop()
        for place in {*self._read_only, *self._writable}:
            self.clear(place)
        self._read_only = read_only
        self._writable = writable

    def folder(self, path: str | Path) -> Path:
        """Makes a real folder at a path of the sandbox's, in place of any link or file on the way to it."""
        assert self._shell is None
        folder = self._root
        for part in ("", *Path(path).parts[1:]):
            folder /= part
            if folder.is_symlink() or not folder.is_dir():
                remove(folder)
                folder.mkdir()
            folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
        return folder

    def place_of(self, path: str | Path) -> Path:
        """Where the host finds a path of the sandbox's. Only its last part may be a link."""
        return self.folder(Path(path).parent) / Path(path).name

    def clear(self, path: str | Path) -> Path:
        place = self.place_of(path)
        remove(place)
        return place

    async def run(self, script: str, timeout_s: float, max_bytes: int) -> Ran:
        self._shell = self._shell or self._start()
        ran = await self._shell.run(script, timeout_s, max_bytes)
        if ran.status is None:
            self.stop()
        return ran

    def _mounts(self) -> list[str]:
        """bwrap's arguments. Each mount point is made anew, since bwrap would follow a link that was left there."""
        for link, target in self._host.links.items():
            self.clear(link).symlink_to(target)
        self.folder("/proc")
        self.folder("/dev")
        arguments = ["--bind", str(self._root), "/", "--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]
        for place, source in self._devices.items():
            arguments += ["--dev-bind", str(source), place]
        borrowed = {str(path): path for path in self._host.mounts}
        for flag, mounts in (("--ro-bind", {**borrowed, **self._read_only}), ("--bind", self._writable)):
            for place, source in mounts.items():
                if source.is_dir():
                    self.folder(place)
                else:
                    self.clear(place).touch()
                arguments += [flag, str(source.resolve()), place]
        return arguments

    def _start(self) -> Shell:
        bwrap = shutil.which("bwrap") or "bwrap"
        launcher = [bwrap, *_ISOLATION, *_newer_flags(bwrap), *self._mounts(), "--chdir", "/"]
        reading, writing = os.pipe()
        with os.fdopen(reading, "rb") as info:
            try:
                launcher += ["--info-fd", str(writing)]
                shell = Shell(launcher, env={"PATH": "/usr/bin:/bin"}, pass_fds=[writing])
            finally:
                os.close(writing)
            self._first_process = json.loads(info.read() or "{}").get("child-pid")
        return shell

    def stop(self) -> None:
        """Returns once no process is left: the kernel ends them all with the first, and bwrap waits for that one."""
        if self._shell is None:
            return
        if self._first_process and self._shell.process.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self._first_process, signal.SIGKILL)
            self._shell.process.wait()
        self._shell.close()
        self._shell = None
