"""A cell's text, number or outcome, as people and spreadsheets write them in any locale."""

import math
import re
from decimal import Decimal
from typing import Any
from unicodedata import normalize

from ...schemas.values import LARGEST_COUNT, Outcome, Split, clean_text, to_json

NO_OUTCOME = "is not an outcome. Use pass/fail, true/false, yes/no, 1/0, met/unmet, n/a or error"
SUMMARY = r"(?i)^((grand |sub)?totals?|sum|summe|gesamt|average|mean):?$"
IS_A_SUMMARY = "looks like a row of totals, not a rollout. Remove it"
_SPELLINGS: dict[Outcome, str] = {
    "pass": "pass passed true yes y met 1 wahr vrai verdadero vero verdadeiro waar sant sand prawda истина",
    "fail": "fail failed false no n unmet notmet 0 falsch faux falso onwaar falskt falsk usann fałsz ложь",
    "not_applicable": "n/a na #n/a notapplicable",
    "error": "error",
}
_OUTCOMES: dict[str, Outcome] = {word: outcome for outcome, words in _SPELLINGS.items() for word in words.split()}
_SPLITS: dict[str, Split] = {"train": "train", "training": "train", "probe": "probe"}
_SPLITS |= dict.fromkeys(("eval", "evaluation", "test", "val", "valid", "validation", "dev"), "eval")
_UNSEEN = {0xA0: " ", 0x202F: " ", 0: None, 0x200B: None, 0xFEFF: None}
_NO_NUMBER = {"nan", "na", "n/a", "#n/a", "null", "none", "-", "\u2013", "\u2014"}
_SPACED = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(\D|$))")
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}(?P<more>(?P=mark)\d{3})*(?P<fraction>(?!(?P=mark))[.,]\d+)?"
)
_PLAIN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,3})?", re.ASCII)


def text_of(cell: Any) -> str:
    """A cell as text, which is empty for a blank one. Ids stay text: "007" is not 7."""
    if isinstance(cell, str):
        return cell.strip() if cell.isascii() else clean_text(cell.strip())
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return to_json(cell) if isinstance(cell, list | dict) else str(cell)


def name_of(cell: Any) -> str:
    """An id, without the differences that nobody can see: no-break spaces, zero-width marks, decomposed accents."""
    text = text_of(cell)
    return text if text.isascii() and text.isprintable() else normalize("NFC", text.translate(_UNSEEN)).strip()


def outcome_of(cell: Any) -> Outcome:
    word = re.sub(r"[\s_-]+(?=[a-z])|(?<=^[01])[.,]0+$", "", name_of(cell).casefold())
    if word not in _OUTCOMES:
        raise ValueError(NO_OUTCOME)
    return _OUTCOMES[word]


def split_of(cell: Any) -> Split:
    split = _SPLITS.get(text_of(cell).casefold())
    if split is None:
        raise ValueError("is not a split. Use train, eval or probe")
    return split


def decimal_mark(cell: Any) -> str | None:
    """The cell's decimal mark, if it could not be read with the other one."""
    text = cell.strip().rstrip("% ") if isinstance(cell, str) else ""
    grouped = _GROUPED.fullmatch(text)
    if grouped:
        return grouped["fraction"][0] if grouped["fraction"] else None
    return next((mark for mark in ".," if mark in text), None) if _PLAIN.fullmatch(text) else None


def needs_mark(cell: Any) -> bool:
    """Whether this could be a decimal or a number of thousands, as 1,234 can."""
    text = _SPACED.sub("", cell).strip().rstrip("% ").replace("\u2212", "-") if isinstance(cell, str) else ""
    grouped = _GROUPED.fullmatch(text)
    return bool(grouped and not grouped["more"] and not grouped["fraction"])


def number_of(cell: Any, mark: str | None) -> float | None:
    """A cell's number, or None if it says that it has none. `mark` is the table's decimal mark, if that is known."""
    text = _SPACED.sub("", text_of(cell).casefold()).replace("\u2212", "-")
    if not text or text in _NO_NUMBER:
        return None
    if isinstance(cell, bool) or text in ("true", "false"):
        return float(text == "true")
    divisor = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").rstrip()
    grouped = _GROUPED.fullmatch(text) if isinstance(cell, str) else None
    if grouped:
        if grouped["more"] or grouped["fraction"] or mark not in (None, grouped["mark"]):
            text = text.replace(grouped["mark"], "")
        elif mark is None and grouped["mark"] == ",":
            raise ValueError(f"could be {text.replace(',', '.')} or {text.replace(',', '')}. Write one of those")
    number = float(Decimal(text.replace(",", ".")) / divisor) if _PLAIN.fullmatch(text) else math.nan
    if not math.isfinite(number):
        raise ValueError("is not a finite number")
    return number


def step_mark(cell: Any) -> str | None:
    """The decimal mark that a step such as 1.001 proves, since as a decimal it would be no whole number."""
    grouped = _GROUPED.fullmatch(cell.strip()) if isinstance(cell, str) else None
    return {".": ",", ",": "."}[grouped["mark"]] if grouped and not grouped[0].endswith("000") else None


def step_of(cell: Any, mark: str | None) -> int | None:
    text = text_of(cell)
    if mark is None and isinstance(cell, str) and re.fullmatch(r"[1-9]\d{0,2}\.000", text):
        raise ValueError(f"could be {text[:-4]} or {text.replace('.', '')}. Write one of those")
    number = number_of(cell, mark)
    if number is not None and (not number.is_integer() or not 0 <= number <= LARGEST_COUNT):
        raise ValueError("is not a step: a whole number, counted from 1")
    return None if number is None else int(number)
