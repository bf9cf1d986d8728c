"""Takes a model's thinking out of its text."""

import re

from .values import is_dict

THINKING_KEYS = ("reasoning_content", "reasoning", "thinking")  # Of a message that keeps it apart from its content.
_THINKING_BLOCKS = ("thinking", "redacted_thinking", "reasoning", "reasoning_text", "thought")
_TAGS = ("think", "thinking", "thought", "thoughts", "reasoning")
_PREFIX = r"(?:\w{1,20}:)?"  # As in <seed:think>.
_ATTRIBUTES = r"(?:\s[\w\s-]{1,40}=[^<>]{0,200})?\s?(?<!/)"
# The pattern of each opening mark, and of the mark that closes it.
_PAIRS = (
    *((f"(?ai:<{_PREFIX}{tag}{_ATTRIBUTES}>)", f"(?ai:</{_PREFIX}{tag}>)") for tag in _TAGS),
    (r"\[THINK\]", r"\[/THINK\]"),  # Mistral
    ("◁think▷", "◁/think▷"),  # Kimi
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Cohere
    (r"<\|channel\|>analysis", r"<\|channel\|>final.{0,60}?<\|message\|>"),  # gpt-oss
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma 4
)
_CLOSINGS = {re.compile(opening): re.compile(closing) for opening, closing in _PAIRS}
_OPENING = "|".join(opening for opening, _ in _PAIRS)
_CLOSING = "|".join(closing for _, closing in _PAIRS)
_JSON_STRING = r'[:,\[]\s*+"(?:[^"\\\n]|\\.)*+"(?=\s*+[,}\]])'
_TAG_AS_CODE = r"`(?:</?\w[^<>`\n]*+>[. ]*+){1,2}`"
_MARK = re.compile(rf"(?P<opening>{_OPENING})|(?P<closing>{_CLOSING})|{_JSON_STRING}|{_TAG_AS_CODE}")
_WITHIN_A_SENTENCE = re.compile(r"(?<=[a-z] )<\w[^<>]*+>[ .,]")


def is_thinking_block(block: object) -> bool:
    """Whether an item of a message's content is thinking. Gemini marks a text block as that."""
    return is_dict(block) and (block.get("type") in _THINKING_BLOCKS or block.get("thought") is True)


def without_thinking(text: str) -> str:
    """Returns the text less its thinking, in linear time. Text with no thinking comes back unchanged.

    A closing tag alone ends thinking that the chat template opened. A tag that never closes runs to the end, as in a
    reply that was cut off. A tag that is only quoted stays: in a JSON string, in backticks, or unclosed in a sentence.
    """
    kept: list[str] = []
    never_closed: set[re.Pattern[str]] = set()
    kept_from = position = 0
    while mark := _MARK.search(text, position):
        position = mark.end()
        if mark["closing"]:
            kept.clear()
            kept_from = position
        elif mark["opening"]:
            opening = next(opening for opening in _CLOSINGS if opening.fullmatch(mark["opening"]))
            closing = None if opening in never_closed else _CLOSINGS[opening].search(text, position)
            if closing is None and _WITHIN_A_SENTENCE.match(text, mark.start()):
                never_closed.add(opening)
                continue
            kept.append(text[kept_from : mark.start()])
            kept_from = position = closing.end() if closing else len(text)
    if kept_from == 0:
        return text
    return "".join([*kept, text[kept_from:]]).strip()
