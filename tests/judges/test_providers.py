"""Rate limits and refusals in the shapes that providers send, from a small local server."""

import signal
import threading
import time
from email.utils import formatdate

import pytest

from rubricdb.judges import LlmJudge, LlmReflector
from rubricdb.judges.llm.request_errors import RequestError
from rubricdb.judges.llm.typer import LlmTyper
from rubricdb.plugins.worker import settled
from rubricdb.schemas import BadInput, Case, CoachRequest, Rollout, Rubric, Task
from rubricdb.schemas.calls import TaskType
from rubricdb.schemas.settings import RolloutSettings

from support.scripted_judge import completion, gemini_limit, passing, refusal, sensibly
from support.servers import Response, serving

CASE = Case(Task(id="t", prompt="Go."), Rollout(id="r", task="t"), [Rubric(id="a")])
COACHING = CoachRequest(Task(id="t"), "policy", [{"reward": 0}], temperature=0.7, max_tokens=200)


def judged(judge, count=1):
    return [assessment.judgements["a"] for assessment in judge.assess([CASE] * count)]


def outcomes(judge, count=1):
    return {judgement.outcome for judgement in judged(judge, count)}


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after": "7"}, "", 7),
        ({"retry-after": "1", "retry-after-ms": "250"}, "", 0.25),
        ({"retry-after": "Fri, 31 Dec 1999 23:59:59 GMT"}, "", 0),
        ({"retry-after": "nan"}, "", 0),
        ({}, '[{"error": {"details": [{"retryDelay": "20.5s"}]}}]', 20.5),
        ({}, r'{"metadata": {"raw": "{\"retryDelay\": \"20s\"}"}}', 20),
        ({}, "Please try again in 120ms.", 0.12),
        ({}, "Please retry after 6 seconds.", 6),
    ],
)
def test_the_wait_is_read_from_the_headers_or_the_body(headers, body, seconds):
    assert RequestError("", 429, body, headers).wait_s == seconds


def test_the_wait_may_be_a_date():
    date = formatdate(time.time() + 3600, usegmt=True)
    assert RequestError("", 429, headers={"retry-after": date}).wait_s == pytest.approx(3600, abs=60)


RATE_LIMITS = {
    "Gemini": gemini_limit("0.002s"),
    "a header": refusal(429, headers=[("retry-after", "0.002")]),
    "no wait named": refusal(429),
    "in a 200": Response(200, {"error": {"code": 429, "message": "Rate limited upstream."}}),
    "credit held by requests in flight": refusal(402, headers=[("retry-after", "0.002")]),
}


@pytest.mark.parametrize("limit", RATE_LIMITS)
def test_a_rate_limit_uses_up_no_retries_and_is_told_once(judge_server, caplog, limit):
    judge_server.answers_in_turn(*[RATE_LIMITS[limit]] * 20, passing)
    assert outcomes(LlmJudge(judge_server.url, "judge", retries=0, concurrency=8), 24) == {"pass"}
    assert caplog.text.count("is rate-limited") == 1


def test_all_of_a_judges_requests_wait_as_long_as_one_was_told_to(judge_server, caplog):
    together = threading.Barrier(2, timeout=20)
    arrivals = []

    def answer(request):
        arrivals.append(time.monotonic())
        if len(arrivals) <= 2 and together.wait() == 0:
            return gemini_limit("0.3s")
        while "is rate-limited" not in caplog.text:
            time.sleep(0.005)
        return passing(request)

    judge_server.answer = answer
    assert outcomes(LlmJudge(judge_server.url, "judge", concurrency=2), 4) == {"pass"}
    assert len(arrivals) == 5 and arrivals[2] - arrivals[1] >= 0.3


LASTING = {
    "a limit that does not end": (refusal(429), "outlasts judges.main.rate_limit_wait_s = 0.05"),
    "too long a wait": (gemini_limit("3600s"), "outlasts"),
    "OpenAI's credit": (refusal(429, code="insufficient_quota"), "the quota is spent"),
    "OpenRouter's credit": (refusal(402, "Insufficient credits."), "the quota is spent"),
    "a day's quota": (gemini_limit("0.01s", "GenerateRequestsPerDayPerProjectPerModel"), "the quota is spent"),
}


@pytest.mark.parametrize("limit", LASTING)
def test_a_limit_that_lasts_fails_the_rest_of_the_step_unasked_and_not_the_next(judge_server, limit):
    response, cause = LASTING[limit]
    judge = LlmJudge(judge_server.url, "judge", concurrency=2, rate_limit_wait_s=0.05)
    judge_server.answers_in_turn(response)
    assert all(one.outcome == "error" and cause in one.reason for one in judged(judge, 50))
    assert len(judge_server.requests) < 25
    judge_server.answer = passing
    assert outcomes(judge) == {"pass"}


def test_ctrl_c_ends_a_wait(judge_server, caplog, ctrl_c_as_with_polars):
    def interrupt():
        while "is rate-limited" not in caplog.text:
            time.sleep(0.005)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    judge_server.answers_in_turn(gemini_limit("50s"))
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        judged(LlmJudge(judge_server.url, "judge"))
    assert len(judge_server.requests) == 1


def thinking_apart(content):
    choice = {"message": {"content": content, "reasoning_content": "Hm."}, "finish_reason": "length"}
    return Response(200, {"choices": [choice]})


ASKED_ONCE = {
    "a filtered reply": (completion('{"a": "pass"}', "content_filter"), "content_filter"),
    "with no message": (Response(200, {"choices": [{"finish_reason": "content_filter: OTHER"}]}), "content_filter"),
    "a filtered prompt": (refusal(400, "The response was filtered.", code="content_filter"), "content_filter"),
    **{
        finish: (completion(None, finish), f"content_filter (finish_reason is '{finish}')")
        for finish in ("SAFETY", "PROHIBITED_CONTENT", "refusal", "sensitive")
    },
    "max_tokens": (completion(None, "max_tokens"), "Raise max_tokens"),
    "MAX_TOKENS": (completion(None, "MAX_TOKENS"), "Raise max_tokens"),
    "hidden thinking": (completion(None, "length"), "Raise max_tokens"),
    "thinking in tags": (completion('<think>\n{"a": "pass"}', "length"), "Raise max_tokens"),
    "thinking with no tag": (completion('I might say:\n{"a": "pass"}\nBut wait, the', "length"), "Raise max_tokens"),
    "thinking, then half an answer": (thinking_apart('{"verdicts": {"a'), "Raise max_tokens"),
    "over a minute's tokens": (refusal(429, "Request too large for gpt-4o on tokens per min"), "tokens a minute"),
}


@pytest.mark.parametrize("case", ASKED_ONCE)
def test_what_would_only_happen_again_is_asked_once_and_named(judge_server, case):
    response, cause = ASKED_ONCE[case]
    judge_server.answers_in_turn(response)
    ((outcome, reason, _),) = judged(LlmJudge(judge_server.url, "judge"))
    assert (outcome, cause in reason, len(judge_server.requests)) == ("error", True, 1)


@pytest.mark.parametrize(("finish", "outcome"), [("ERROR", "error"), ("network_error", "error"), ("end_turn", "pass")])
def test_the_draft_of_a_model_that_failed_is_no_verdict(judge_server, finish, outcome):
    judge_server.answers_in_turn(completion('{"a": "pass"}', finish))
    assert outcomes(LlmJudge(judge_server.url, "judge", retries=0)) == {outcome}


def sampling(request):
    return {name: value for name, value in request.body.items() if name == "temperature" or name.endswith("tokens")}


@pytest.mark.parametrize(
    ("name", "response"),
    [
        ("temperature", refusal(400, "`temperature` is deprecated for this model.")),
        ("temperature", refusal(400, "invalid temperature: only 1 is allowed for this model")),
        ("temperature", refusal(400, "Unsupported value: 'temperature' does not support 0 with this model.")),
        ("temperature", refusal(400, "`temperature` may only be set to 1 when thinking is enabled.")),
        ("temperature", refusal(400, "This model does not accept temperature")),
        ("temperature", refusal(400, "Temperature must be 1")),
        ("temperature", refusal(400, param="temperature", code="unsupported_parameter")),
        ("max_tokens", refusal(400, "'max_tokens' is not supported with this model. Use 'max_completion_tokens'.")),
        ("max_tokens", refusal(400, param="max_tokens", code="unsupported_parameter")),
    ],
)
def test_a_parameter_that_is_refused_is_left_out_or_renamed_with_one_note(judge_server, caplog, name, response):
    judge_server.answer = lambda request: response if name in request.body else sensibly(request)
    judge = LlmJudge(judge_server.url, "judge", retries=0)
    assert outcomes(judge, 4) == {"fail"} and caplog.text.count(f"takes no {name}") == 1
    assert all(request.body["response_format"]["type"] == "json_schema" for request in judge_server.requests)
    judge_server.requests.clear()
    settled(LlmReflector(judge).coach(COACHING))
    left = {"max_tokens": 200} if name == "temperature" else {"temperature": 0.7, "max_completion_tokens": 200}
    assert list(map(sampling, judge_server.requests)) == [left]


def test_a_refused_temperature_does_not_stop_a_run_at_its_start(caplog):
    deprecated = refusal(400, "`temperature` is deprecated for this model.")
    with serving(lambda request: deprecated if "temperature" in (request.body or {}) else completion("OK")) as url:
        LlmJudge(url, "judge").require_reachable()
    assert "takes no temperature" in caplog.text


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({}, {"temperature": 0, "max_tokens": 4096}),
        ({"temperature": None}, {"max_tokens": 4096}),
        ({"temperature": "none", "max_tokens": "none"}, {}),
        ({"extra_body": {"max_completion_tokens": 9}}, {"temperature": 0, "max_completion_tokens": 9}),
    ],
)
def test_what_is_unset_is_not_sent(judge_server, settings, sent):
    judged(LlmJudge(judge_server.url, "judge", **settings))
    assert list(map(sampling, judge_server.requests)) == [sent]


def form(request):
    return request.body.get("response_format", {}).get("type")


@pytest.mark.parametrize(
    ("taken", "message", "tried"),
    [
        ("json_schema", "", []),
        ("json_object", "This response_format type is unavailable.", ["json_schema"]),
        (None, "Unknown field: response_format.", ["json_schema", "json_object"]),
        ("json_object", "No.", ["json_schema", "json_object", "json_schema", "json_object", "json_schema"]),
    ],
)
def test_the_strictest_format_that_the_server_takes_is_found_and_kept(judge_server, taken, message, tried):
    judge_server.answer = lambda request: passing(request) if form(request) in (taken, None) else refusal(400, message)
    assert outcomes(LlmJudge(judge_server.url, "judge", retries=0, concurrency=1), 5) == {"pass"}
    forms = list(map(form, judge_server.requests))
    assert forms[: len(tried)] == tried and set(forms[len(tried) :]) == {taken}


STRAY = {
    "at the start": [refusal(400)],
    "at the start, about the schema": [refusal(400, "Compiling the json_schema took too long.")],
    "from one of a gateway's providers": [passing, refusal(400, "json_schema is not supported.")],
}


@pytest.mark.parametrize("turns", STRAY.values(), ids=STRAY)
def test_a_stray_400_does_not_turn_the_schema_off(judge_server, turns):
    judge_server.answers_in_turn(*turns, passing)
    assert outcomes(LlmJudge(judge_server.url, "judge", concurrency=1), 3) == {"pass"}
    assert list(map(form, judge_server.requests))[len(turns) :][:2] == ["json_object", "json_schema"]


@pytest.mark.parametrize(("message", "times"), [("json_schema is temporarily unavailable", 1), ("No.", 3)])
def test_a_dropped_format_is_told_once_and_tried_again_in_the_next_step(judge_server, caplog, message, times):
    judge = LlmJudge(judge_server.url, "judge", concurrency=1)
    judge_server.answer = lambda request: refusal(400, message) if form(request) == "json_schema" else passing(request)
    assert outcomes(judge, 4) == outcomes(judge, 4) == {"pass"}
    assert list(map(form, judge_server.requests)).count("json_schema") == 2 * times
    assert caplog.text.count("refuses json_schema") == 1
    judge_server.answer = passing
    assert (outcomes(judge), form(judge_server.requests[-1])) == ({"pass"}, "json_schema")


def test_the_reflector_and_the_typer_wait_and_take_no_draft(judge_server):
    judge = LlmJudge(judge_server.url, "judge", retries=1)
    trouble = [*[gemini_limit("0.002s")] * 3, completion({"memory": "Draft.", "types": ["b"]}, "error")]
    judge_server.answers_in_turn(*trouble, completion({"memory": "Final."}))
    assert settled(LlmReflector(judge).coach(COACHING)) == "Final."
    judge_server.answers_in_turn(*trouble, completion({"types": ["a"]}))
    types = [TaskType(id=id_, definition="A type.") for id_ in "ab"]
    assert LlmTyper(judge, types).type_tasks([CASE.task])[0].types == ["a"]


@pytest.mark.parametrize("end", ["", "/", "/chat/completions"])
def test_azures_address_keeps_its_version_and_gets_the_key_in_its_header(judge_server, monkeypatch, end):
    monkeypatch.setenv("OWN", "for-this-one")
    monkeypatch.setenv("OPENAI_ORG_ID", "for-another-server")
    address = f"{judge_server.url}/deployments/d{end}?api-version=2025-01-01-preview"
    assert outcomes(LlmJudge(address, "judge", api_key_env="OWN")) == {"fail"}
    (request,) = judge_server.requests
    assert request.path == "/v1/deployments/d/chat/completions?api-version=2025-01-01-preview"
    assert request.headers["api-key"] == "for-this-one" and "another" not in str(request.headers)


@pytest.mark.parametrize("query", ["api-key=hush", "api-version=1&code=hush", "sig=hush", "api-version=1#hush"])
def test_any_other_query_is_refused_and_not_repeated(query):
    with pytest.raises(BadInput, match="api_key_env") as refused:
        LlmJudge(f"http://127.0.0.1:1/v1?{query}", "judge")
    assert "hush" not in str(refused.value)


def test_the_address_of_vllm_takes_no_query():
    with pytest.raises(ValueError, match="no user, password or query"):
        RolloutSettings(engine="vllm", base_url="http://127.0.0.1:1/v1?api-version=1")
