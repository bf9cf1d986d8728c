"""Real processes, and real kills."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
COMMAND = (sys.executable, "-m", "rubricdb.cli")
SMALL_SIMULATION = ("--batch", 8, "--group", 4, "--tasks", 60, "--seed", 1, "--set", "lifecycle.every=5")


def run(*command, status=0, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, done.stderr[-3000:]
    return done


def rubricdb(*arguments, **options):
    return json.loads(run(*COMMAND, *arguments, "--json", **options).stdout)


def setting(*assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


def commit_files(folder):
    return sorted(Path(folder).glob("commits/*/*.parquet"))


def kill_when(condition, *command):
    """Returns what the process had printed."""
    with subprocess.Popen([str(part) for part in command], stdout=subprocess.PIPE, text=True) as process:
        while not condition() and process.poll() is None:
            time.sleep(0.002)
        process.kill()
        printed = process.communicate()[0]
    assert process.returncode == -signal.SIGKILL, "it ended before it could be killed"
    return printed


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}
