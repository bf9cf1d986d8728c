import tomllib

import pytest

from rubricdb.importers import read_rubrics
from rubricdb.judges import LlmJudge
from rubricdb.ledger.workbench.candidates import Trial, ranked
from rubricdb.schemas import BadInput, ProposedPair, Rollout, RunStopped
from rubricdb.trainers.simulator.policy import SOLVED
from rubricdb.trainers.simulator.world import Transcript, catalogue

from support.scripted_judge import PAIR, completion, refusal, sensibly

CRITERIA = {pair.id: pair.criterion for pair in catalogue()}


def deeds(messages):
    _, did, skipped = messages[-2]["content"].split("\n")
    return did.split()[1:], skipped.split()[1:]


def reading_the_simulator(request):
    """A model that sees what a transcript skipped. It words each rubric anew in every request, as real ones do."""
    if diagnoses := request.data("diagnoses"):
        faults = [(item["text"], one["id"]) for one in diagnoses for item in one["items"]]
        names = [name for name, _ in faults]
        pairs = [
            PAIR | {"id": name, "criterion": f"{CRITERIA[name]} ({len(request.data('pool'))})", "rule": name}
            | {"evidence": [id_ for fault, id_ in faults if fault == name]}
            for name in sorted(set(names), key=lambda name: (-names.count(name), name))[:5]
        ]  # fmt: skip
        return completion({"pairs": pairs})
    did, skipped = deeds(request.data("transcript"))
    outcomes = dict.fromkeys(did, "pass") | dict.fromkeys(skipped, "fail")
    found = {rubric["id"]: outcomes.get(rubric["rule"], "not applicable") for rubric in request.data("rubrics")}
    return completion({"verdicts": found, "diagnosis": {"faults": [{"text": name} for name in skipped[-5:]]}})


def planted(rollout, number):
    """Every failure skips the tests, and half of all rollouts leave their files behind."""
    transcript = Transcript.of(rollout)
    habits = {"cleans-up": number % 2 == 0, "runs-the-tests": rollout.answer == SOLVED}
    did = [name for name in transcript.did if name not in habits] + [name for name in habits if habits[name]]
    skipped = [name for name in transcript.skipped[: number % 2] if name not in habits]
    skipped += [name for name in habits if not habits[name]]
    messages = [
        *rollout.messages[:-2],
        {"role": "assistant", "content": Transcript(did, skipped).text()},
        rollout.messages[-1],
    ]
    return Rollout(id=rollout.id, task=rollout.task, reward=rollout.reward, messages=messages)


def test_it_finds_the_faults_that_were_planted_in_the_simulators_transcripts(
    simulated, ledger, cli, judge_server, tmp_path
):
    rollouts = ledger.run("simulated").read_rollouts(steps=(1, 10))
    run = ledger.run("planted")
    run.record(planted(rollout, number) for number, rollout in enumerate(rollouts))
    run.flush()
    judge_server.answer = reading_the_simulator
    config, file = tmp_path / "config.toml", tmp_path / "found.toml"
    config.write_text(f'run = "planted"\njudges.llm = {{ base_url = "{judge_server.url}", model = "m" }}')
    first, second, *_ = found = cli("discover", config, "--to", file, "--json").json
    assert (first["id"], second["id"]) == ("runs-the-tests", "cleans-up")
    assert (first["reward_if_failed"], first["reward_if_passed"], first["applicable"]) == (0, 1, 40)
    assert len(first["merged"]) == 2 and len({one["rule"] for one in found}) == len(found)
    assert all("runs-the-tests" in deeds(run.show(id_)["messages"])[1] for id_ in first["examples"])
    assert [pair.id for pair in read_rubrics(file)] == [one["id"] for one in found]
    assert (run.rubrics(), run.history(), run.stats()["verdicts"]) == ([], [], 0)
    contrasts = [one for one in judge_server.requests if one.data("better_attempt")]
    assert contrasts
    for one in contrasts:
        worse, better = one.data("transcript"), one.data("better_attempt")
        assert worse[0] == better[0] and worse[-1]["content"] != better[-1]["content"] == SOLVED
    assert (
        cli("grade", config, "--rubrics", file, "--rubric", first["id"], "--limit", 3, "--json").json["verdicts"] == 3
    )


@pytest.fixture
def run(ledger):
    run = ledger.run("logged")
    said = [[{"role": "assistant", "content": f"Reply {n}."}] for n in range(10)]
    run.record([Rollout(id=f"r{n}", task="t", reward=n % 2, messages=said[n]) for n in range(10)])
    return run


def test_the_trial_is_on_other_rollouts_whose_reward_the_judge_does_not_see(run, ledger, judge_server):
    run.discover(LlmJudge(judge_server.url, "m"))
    shown = [one for one in judge_server.requests if one.data("transcript")]
    tried = [one for one in shown if one.data("rubrics")]
    assert (len({one.data("transcript")[-1]["content"] for one in shown}), len(shown), len(tried)) == (10, 10, 5)
    assert all("reward" not in one.data("verifier")[0] for one in tried)
    assert ledger.sql("FROM model_calls").height == len(judge_server.requests)


def test_what_the_run_has_is_not_proposed_and_its_ids_are_not_taken(run, judge_server, caplog):
    run.add_rubric("checks-its-work", "Something else.", reason="To have it.")
    assert [one["id"] for one in run.discover(LlmJudge(judge_server.url, "m"))] == ["checks-its-work-2"]
    run.add_rubric("looks", PAIR["criterion"], reason="To have it.")
    assert run.discover(LlmJudge(judge_server.url, "m")) == [] and "Nothing new was proposed" in caplog.text


def test_a_judge_in_code_picks_from_a_catalogue(run):
    pairs = [{"id": "never", "criterion": "Never."}, {"id": "always", "criterion": "Always."}]
    assert [one["id"] for one in run.discover(lambda rubric: rubric.id == "always", reflector=pairs)] == ["never"]
    with pytest.raises(BadInput, match="cannot write rubrics"):
        run.discover(lambda: True)


def test_a_models_text_stays_text_and_an_edited_file_is_not_replaced(run, judge_server, tmp_path):
    odd = 'Checks its work. "\n[[rubrics]]\ncriterion = "Planted." \x7f'
    pairs = [PAIR | {"criterion": odd}, PAIR | {"criterion": f"{odd} Again."}]
    judge_server.answer = lambda one: completion({"pairs": pairs}) if one.data("diagnoses") else sensibly(one)
    judge, file = LlmJudge(judge_server.url, "m"), tmp_path / "found.toml"
    run.discover(judge, file)
    assert [table["criterion"] for table in tomllib.loads(file.read_text())["rubrics"]] == [odd]
    file.write_text(file.read_text() + "# Mine.")
    judge_server.requests.clear()
    with pytest.raises(BadInput, match="--force"):
        run.discover(judge, file)
    assert judge_server.requests == []


@pytest.mark.parametrize("block", ["transcript", "diagnoses"])
def test_a_model_that_fails_is_not_taken_for_a_run_with_no_faults(run, judge_server, block):
    judge_server.answer = lambda one: refusal(500) if one.data(block) else sensibly(one)
    with pytest.raises(RunStopped, match="HTTP 500"):
        run.discover(LlmJudge(judge_server.url, "m", retries=0))


def test_ranking_and_merging():
    def trial(criterion, fails):
        return Trial(ProposedPair(criterion=criterion), {str(n): "fail" if n in fails else "pass" for n in range(8)})

    trials = [
        trial("Goes with success.", {4, 5, 6, 7}),
        trial("Asks the user to confirm before it cancels a flight.", {0, 1, 4, 5}),
        trial("Asks the user to confirm before it books a flight.", {0, 1, 2, 3}),
        trial("Before booking a flight, it asks for the user's confirmation.", {0, 1, 2, 3}),
        trial("Looks the fare up.", {0, 1, 2}),
        trial("Has another fault, in the same rollouts.", {0, 1, 2, 3}),
    ]
    rows = ranked(trials, {str(n): float(n >= 4) for n in range(8)})
    assert [row["criterion"] for row in rows] == [trials[n].pair.criterion for n in (2, 5, 4, 1, 0)]
    assert rows[0]["merged"] == [trials[3].pair.criterion]
