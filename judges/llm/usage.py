"""What asking a model takes, in requests, tokens and money: estimated beforehand, and counted afterwards."""

from collections.abc import Iterable
from dataclasses import dataclass

from ...schemas.calls import Case
from ...schemas.facts import ModelCall
from ...schemas.settings import JudgeSettings
from .judge import LlmJudge
from .questions import CaseQuestions

# No tokenizer is at hand for a model behind a URL. Transcripts are JSON, which takes more tokens than prose does.
_BYTES_TO_A_TOKEN = 3.5
_TOKENS_OF_A_VERDICT = 70
_TOKENS_OF_A_GRADE = 10


@dataclass(frozen=True)
class Usage:
    """Requests and their tokens. `cost` is in the currency of the judge's prices, and 0 where it has none."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(own + more for own, more in zip(vars(self).values(), vars(other).values(), strict=True)))


def _priced(settings: JudgeSettings, requests: int, prompt_tokens: int, completion_tokens: int) -> Usage:
    cost = prompt_tokens * (settings.input_price or 0) + completion_tokens * (settings.output_price or 0)
    return Usage(requests, prompt_tokens, completion_tokens, cost / 1e6)


def estimated_usage(judge: LlmJudge, case: Case) -> Usage:
    """What a case will take, if no request is repeated and the model does not think first."""
    questions = CaseQuestions(case, judge.settings, judge.prompts)
    prompts = [question.prompt for question in questions.all()]
    prompt_tokens = round(sum(len(prompt.encode()) for prompt in prompts) / _BYTES_TO_A_TOKEN)
    verdicts = sum(len(part.rubrics) * questions.windows for part in questions.parts)
    completion_tokens = verdicts * _TOKENS_OF_A_VERDICT + len(questions.to_grade) * _TOKENS_OF_A_GRADE
    return _priced(judge.settings, len(prompts), prompt_tokens, completion_tokens)


def counted_usage(settings: JudgeSettings, calls: Iterable[ModelCall]) -> Usage:
    """What these calls took, by the server's own count of tokens."""
    each = (_priced(settings, 1, call.prompt_tokens or 0, call.completion_tokens or 0) for call in calls)
    return sum(each, Usage())
