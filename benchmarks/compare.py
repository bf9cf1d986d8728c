"""Measures rubricdb beside what people use now, in one run, and prints the ratios with their ranges."""

import argparse
import compileall
import os
import platform
import re
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

from comparisons import (
    demo,
    gateway,
    importing,
    log_size,
    long_transcripts,
    many_rubrics,
    pass_rates,
    pipeline,
    recording,
    scale,
    sharding,
    shared_logs,
    training,
    workers,
)
from comparisons.bench import HEADING, Bench

COMPARISONS = {
    "recording": recording.compare,
    "long-transcripts": long_transcripts.compare,
    "many-rubrics": many_rubrics.compare,
    "log-size": log_size.compare,
    "pass-rates": pass_rates.compare,
    "scale": scale.compare,
    "workers": workers.compare,
    "importing": importing.compare,
    "demo": demo.compare,
    "training": training.compare,
    "pipeline": pipeline.compare,
    "gateway": gateway.compare,
    "gateway-command": gateway.compare_a_command,
    "sharding": sharding.compare,
    "kafka": shared_logs.compare_with_a_producer,
    "shared-logs": shared_logs.compare_with_a_folder,
}


def hardware() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}, Python {platform.python_version()}"


def compile_the_package() -> None:
    """pip has done so for the peers, and does not for an editable install."""
    for folder in ("cli", "importers", "judges", "ledger", "migrations", "plugins", "schemas", "trainers"):
        compileall.compile_dir(str(files(f"rubricdb.{folder}")), quiet=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="NAME", help=f"Some of: {', '.join(COMPARISONS)}.")
    parser.add_argument("--peers", type=Path, required=True, help="The Python of the peers' environment.")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--small", action="store_true", help="Only to see that it works: the figures mean nothing.")
    options = parser.parse_args()
    if unknown := set(options.only) - set(COMPARISONS):
        parser.error(f"There is no comparison {min(unknown)!r}. Choose from {', '.join(COMPARISONS)}.")
    if options.repeats < 1:
        parser.error("--repeats must be 1 or more.")
    compile_the_package()
    print(f"{hardware()}. Medians of {options.repeats}, with the least and the greatest ratio.\n\n{HEADING}")
    for name in options.only or COMPARISONS:
        print(f"Measuring: {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(options.peers.absolute(), Path(scratch), options.repeats, options.small)
            for row in COMPARISONS[name](bench):
                print(row, flush=True)


if __name__ == "__main__":
    main()
