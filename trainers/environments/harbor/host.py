"""What a bubblewrap sandbox borrows from this machine, read-only: its programs, and one Python."""

import json
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ....schemas.errors import BadInput, describe

_OF_THE_SYSTEM = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_OF_A_PYTHON = ("bin", "lib", "lib64", "pyvenv.cfg")  # Not the whole prefix, which may be a project's folder.
_OF_ETC = ("alternatives", "ld.so.cache", "fonts")
# /usr/local is the task's to write, so it comes last.
_SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/sbin:/usr/local/bin"
_ASK_PYTHON = "import json, sys; print(json.dumps([sys.prefix, sys.base_prefix, sys.version_info[1]]))"


class Host(NamedTuple):
    """The borrowed parts. `mounts` are seen under their own paths, and `links` are such as /bin to /usr/bin."""

    mounts: list[Path]
    links: dict[Path, Path]
    path: str
    python_hooks: list[str]  # Where its Python would look for code or settings, beside what is mounted.

    def shows(self, path: Path) -> Path | None:
        """The mount through which a sandbox could read this path."""
        return next((mount for mount in self.mounts if path.resolve().is_relative_to(mount.resolve())), None)


@cache
def host_with(python: Path) -> Host:
    try:
        asked = subprocess.run([python, "-I", "-c", _ASK_PYTHON], capture_output=True, check=True, timeout=60)
        prefix, base, minor = json.loads(asked.stdout)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise BadInput(f"The sandbox's Python, {python}, does not run. {describe(error)}") from None
    at_the_top = [Path("/", name) for name in _OF_THE_SYSTEM]
    links = {path: path.readlink() for path in at_the_top if path.is_symlink()}
    prefixes = dict.fromkeys([Path(prefix), Path(base), python.resolve().parents[1]])
    wanted = [
        *at_the_top,
        *(Path("/usr", name) for name in _OF_THE_SYSTEM),
        *(Path("/etc", name) for name in _OF_ETC),
        *(folder / name for folder in prefixes for name in _OF_A_PYTHON),
    ]
    mounts: list[Path] = []
    for path in wanted:
        if path.exists() and not any(map(path.is_relative_to, [*mounts, *links])):
            mounts.append(path)
    hooks = [f"/etc/python3.{minor}", f"/usr/local/lib/python3.{minor}", *(f"{one}/pyvenv.cfg" for one in prefixes)]
    return Host(mounts, links, f"{prefix}/bin:{_SYSTEM_PATH}", hooks)


@cache
def apt_packages() -> str:
    """The names of the Debian packages that this machine has, and of those that they provide."""
    if not shutil.which("dpkg-query"):
        return ""
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package} ${Provides}\n"]
    lines = subprocess.run(query, capture_output=True, text=True, check=False).stdout.replace(",", " ").splitlines()
    return "\n".join(line.removeprefix("installed ") for line in lines if line.startswith("installed "))
