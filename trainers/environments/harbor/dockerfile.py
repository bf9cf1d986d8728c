"""Reads a Dockerfile's instructions and words, and its .dockerignore."""

import json
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from .sandbox import Unbuildable

_HEREDOC = re.compile(r"""(?:^|\s)\d*<<(-?)(["']?)([A-Za-z_]\w*)\2""")
_QUOTED = re.compile(r"""(?<![<-])(?:'[^']*'|"(?:\\.|[^"\\])*")""")
_VARIABLE = r"\$(?:(\w+)|\{([^}]*)\})"
_WORD = re.compile(r"""(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|\$\{[^}]*\}|\S)+""")
_PIECE = re.compile(rf"""{_VARIABLE}|\\(.)|'([^']*)'|"((?:\\.|[^"\\])*)\"""")
_PIECE_IN_QUOTES = re.compile(rf"""{_VARIABLE}|\\(["\\$])""")


class Instruction(NamedTuple):
    """One instruction. `heredocs` are the lines that follow it, their closing words included."""

    line: int
    name: str
    flags: dict[str, str]
    text: str
    heredocs: list[str]

    @property
    def as_list(self) -> list[str] | None:
        """Its arguments, if they are in the JSON form."""
        try:
            value = json.loads(self.text)
        except ValueError:
            return None
        return value if isinstance(value, list) and all(isinstance(one, str) for one in value) else None


def instructions(text: str) -> Iterator[Instruction]:
    if re.search(r"(?im)^#\s*escape\s*=\s*`", text):
        raise Unbuildable("its Dockerfile sets another escape character")
    lines = enumerate(text.split("\n"), 1)
    meant = ((number, line) for number, line in lines if line.strip() and not line.lstrip().startswith("#"))
    for number, line in meant:
        while line.rstrip().endswith("\\"):
            line = line.rstrip()[:-1] + next(meant, (0, ""))[1]
        name, rest = _first_word(line)
        flags = {}
        while rest.startswith("--"):
            flag, rest = _first_word(rest)
            key, _, value = flag.partition("=")
            flags[key] = f"{flags[key]} {value}" if key in flags else value
        takes_heredocs = name.upper() in ("RUN", "COPY", "ADD")
        heredocs = []
        for dash, _, end in _HEREDOC.findall(_QUOTED.sub("", rest)) if takes_heredocs else ():
            for _, body in lines:
                heredocs.append(body)
                if (body.lstrip("\t") if dash else body) == end:
                    break
        yield Instruction(number, name.upper(), flags, rest, heredocs)


def _first_word(text: str) -> tuple[str, str]:
    first, rest, *_ = *text.strip().split(maxsplit=1), "", ""
    return first, rest


def words(text: str, variables: Mapping[str, str]) -> list[str]:
    return [expanded(word, variables) for word in _WORD.findall(text)]


def expanded(text: str, variables: Mapping[str, str]) -> str:
    """The text without its quotes and escapes, and with its variables filled in."""

    def fill(piece: re.Match[str]) -> str:
        match piece.lastindex:
            case 1 | 2:
                return _value(piece[piece.lastindex], variables)
            case 5:
                return _PIECE_IN_QUOTES.sub(fill, piece[5])
        return piece[piece.lastindex or 0]

    return _PIECE.sub(fill, text)


def _value(reference: str, variables: Mapping[str, str]) -> str:
    parts = re.fullmatch(r"(\w+)(?::([-+])([^{]*))?", reference)
    if parts is None:
        raise Unbuildable(f"the form ${{{reference}}} is not read")
    name, operator, word = parts.groups()
    value = variables.get(name, "")
    if operator == "-":
        return value or expanded(word, variables)
    return value and expanded(word, variables) if operator else value


def ignored_by(dockerignore: str) -> Callable[[str], bool]:
    """Whether a path in the build context is left out. The last pattern that matches it, or a folder above, decides."""
    rules = []
    for line in map(str.strip, dockerignore.split("\n")):
        if line and not line.startswith("#"):
            pattern = posixpath.normpath(line.removeprefix("!").strip()).lstrip("/")
            pieces = re.findall(r"\*\*/?|\[[^\]]+\]|\\?.", pattern)
            rules.append((re.compile("".join(map(_as_regex, pieces)) + "(/.*)?"), not line.startswith("!")))
    return lambda path: next((ignores for regex, ignores in reversed(rules) if regex.fullmatch(path)), False)


def _as_regex(piece: str) -> str:
    if len(piece) > 2 and piece.startswith("["):
        return piece
    return {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}.get(piece) or re.escape(piece[-1])
