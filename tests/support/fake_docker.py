"""A stand-in for the `docker` command, which logs its calls. A container is a folder, and `exec` is bwrap on it.

It shows which commands are given, and nothing of how a real engine takes them.
"""

import json
import os
import shutil
import sys
from pathlib import Path


def install(folder):
    """Makes `folder/docker`. Returns a function that gives its calls so far."""
    folder.mkdir()
    (folder / "docker").write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{__file__}" "{folder}" "$@"\n')
    (folder / "docker").chmod(0o755)
    return lambda: [json.loads(line) for line in (folder / "calls").read_text().splitlines()]


def main(folder, verb, *arguments):
    with (folder / "calls").open("a") as log:
        print(json.dumps([verb, *arguments]), file=log)
    if (folder / f"{verb}-fails").exists():
        sys.exit(f"Cannot {verb}")
    names = (one.partition(":")[0] for one in arguments if one.startswith("rubricdb-"))
    root = folder / next(names, "")
    if verb == "build":
        print("sha256:built")
    elif verb == "run":
        (root / "app").mkdir(parents=True)
    elif verb == "rm":
        shutil.rmtree(root)
    elif verb == "cp":
        source, target = (root / one.partition(":/")[2] if ":/" in one else one for one in arguments)
        if Path(source).is_dir():
            shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
        else:
            shutil.copy(source, target)
    elif verb == "exec":
        name = next(n for n, one in enumerate(arguments) if not one.startswith("--"))
        system = [word for top in ("/usr", "/bin", "/lib", "/lib64") for word in ("--ro-bind-try", top, top)]
        jail = ["--unshare-all", "--die-with-parent", "--bind", root, "/", *system, "--dev", "/dev", "--chdir", "/app"]
        os.execve(shutil.which("bwrap"), ["bwrap", *jail, *arguments[name + 1 :]], {"PATH": "/usr/bin:/bin"})


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
