"""Commands to suggest. Whatever an id holds, it stays one argument."""

import shlex


def command(verb: str, subject: str | None = None, **flags: str) -> str:
    """A `rubricdb` command line, quoted for a shell."""
    words = [word for name, value in flags.items() for word in _flag(name, value)]
    if subject is not None:
        words = [*words, "--", subject] if subject.startswith("-") else [subject, *words]
    return f"rubricdb {verb} {shlex.join(words)}".rstrip()


def _flag(name: str, value: str) -> list[str]:
    return [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]


def with_flags(line: str, flags: str) -> str:
    """Adds flags to a command line. They go before `--`, after which nothing is a flag."""
    words = shlex.split(line)
    end = words.index("--") if "--" in words else len(words)
    return f"{shlex.join(words[:end])}{flags} {shlex.join(words[end:])}".rstrip()
