"""Whether a reply gives a task's answer, which may be a number, a maths expression, a letter or a few words."""

import re
from decimal import Decimal

from ...schemas.thinking import without_thinking
from .final_answer import bare, boxed, first_clause, is_expression, last_maths, marked, normalised
from .maths import are_equal

MAX_ANSWER_WORDS = 8

_DIGITS = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d{1,3}(?!\w))?"
_NUMBER = re.compile(rf"(?P<minus>(?<![\w)])-)?(?P<digits>{_DIGITS})")
_JOINED_UNIT = r"%|°[CF]?|k[mg]|[cm]m|m[gl]|st|nd|rd|th"  # Any other letters after a number may be variables.
_UNIT = r"(?!(?:hundred|thousand|[mb]illion|trillion|pi)\b)(?:[^\W\d_]|[°%/])+(?:\^\{?[23]\}?)?"
_QUANTITY = re.compile(
    rf"(?:about |approximately |[~≈] ?)?[$€£]?(?P<number>-?{_DIGITS})(?:{_JOINED_UNIT})?(?: +{_UNIT}){{0,3}}",
    re.IGNORECASE,
)
_ARITHMETIC = re.compile(r"\\(?:[dt]?frac|sqrt|pi|times|cdot)|\d ?[/^+*] ?[\d{]")
_CHOICE = re.compile(r"(?:option |choice )?\(?(?P<letter>[A-J])(?:[.):].*)?", re.IGNORECASE)
_LONG_UNSPACED_TEXT = re.compile(r"。|[\u3040-\u9fff\d]{13}")


def is_prose(answer: str) -> bool:
    """Whether an answer is a sentence or more, which no reply can be expected to repeat, and marks no final answer."""
    answer = normalised(answer)
    if _final_part(answer) or _quantity(bare(answer)) is not None or is_expression(answer):
        return False
    words = answer.split()
    small_words = sum(word.islower() for word in words)
    ends_as_a_sentence = answer.endswith((".", "!", "?")) and small_words > 0
    speaks_of_a_number = _NUMBER.search(answer) is not None and small_words > 1
    is_sentence = len(words) > 3 and (ends_as_a_sentence or speaks_of_a_number)
    return is_sentence or len(words) > MAX_ANSWER_WORDS or _LONG_UNSPACED_TEXT.search(answer) is not None


def is_right(reply: str, answer: str) -> bool:
    """Whether the reply, less its thinking, gives the answer."""
    reply = normalised(without_thinking(reply))
    answer = normalised(answer)
    answer = _final_part(answer) or bare(answer) or answer
    number = _quantity(answer)
    if number is not None:
        return _gives_number(reply, number)
    if is_expression(answer) or "\\" in answer:
        return are_equal(answer, _stated_maths(reply))
    return _gives_words(reply, answer)


def _final_part(answer: str) -> str | None:
    """What a worked solution boxes, or marks on its last line."""
    lines = marked(answer)
    is_short = len(lines) == 1 and (len(lines[0].split()) <= MAX_ANSWER_WORDS or is_expression(lines[0]))
    return boxed(answer) or (bare(lines[0]) if is_short else None)


def _stated_maths(reply: str) -> str:
    """What the reply boxes; else a value that stands alone after a mark; else its last maths."""
    lines = marked(reply)
    clause = first_clause(lines[0]) if lines else ""
    is_a_value = _quantity(clause) is not None or is_expression(clause)
    return boxed(reply) or (clause if is_a_value else last_maths(reply))


def _gives_number(reply: str, number: Decimal) -> bool:
    result = bare(_stated_maths(reply).rpartition("=")[2])
    given = _quantity(result)
    if given is not None:
        return given == number
    if boxed(reply) or _ARITHMETIC.search(result):
        return are_equal(f"{number:f}", result)
    numbers = _NUMBER.findall(result) or _NUMBER.findall(reply)
    return bool(numbers) and Decimal("".join(numbers[-1]).replace(",", "")) == number


def _gives_words(reply: str, answer: str) -> bool:
    box = boxed(reply)
    line = next(iter(marked(reply)), "")
    stated = [box] if box else [reply, line, first_clause(line)]
    if re.fullmatch(r"\(?[A-J]\)?", answer):
        choices = (_CHOICE.fullmatch(text) for text in stated)
        stated = [choice["letter"] for choice in choices if choice]
    return _words(answer) in map(_words, stated)


def _quantity(text: str) -> Decimal | None:
    """The number, if the text is just that, with or without a currency and a unit."""
    match = _QUANTITY.fullmatch(text)
    return Decimal(match["number"].replace(",", "")) if match else None


def _words(text: str) -> list[str]:
    """The text's words, without punctuation but for signs that tell C++ from C, or -x from x."""
    return re.findall(r"\w+|[+/<>=#]|(?<![\w\s])-(?=\w)|^\W+$", text.strip().casefold())
