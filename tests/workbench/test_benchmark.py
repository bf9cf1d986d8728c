"""benchmarks/judge.py, against judges whose accuracy is known."""

import json
import runpy

import pytest

from support.processes import REPOSITORY
from support.scripted_judge import completion, verdicts


@pytest.mark.parametrize(("liked", "expected"), [("good", "100.0%"), ("bad", "0.0%"), ("", "50.0%")])
def test_a_pair_is_right_if_the_labelled_output_gets_the_higher_verdict(
    judge_server, tmp_path, capsys, liked, expected
):
    def answer(request):
        if request.data("response"):
            return completion({"score": 2 * (liked in request.data("response")[0])})
        return completion(verdicts(request, "pass" if liked in request.data("transcript")[-1]["content"] else "fail"))

    judge_server.answer = answer
    items = [{"output_1": "good", "output_2": "bad", "label": 1}, {"output_1": "bad", "output_2": "good", "label": 2}]
    for name in ("natural_one.json", "natural_another.json"):
        (tmp_path / name).write_text(json.dumps([item | {"input": "Say it."} for item in items]))
    main = runpy.run_path(str(REPOSITORY / "benchmarks/judge.py"))["main"]
    main(["--url", judge_server.url, "--model", "m", "--data", str(tmp_path)])
    totals = [line.split() for line in capsys.readouterr().out.splitlines() if " all " in line]
    assert [(row[0], row[2], row[7]) for row in totals] == [("judge", "2", expected), ("grade", "2", expected)]
