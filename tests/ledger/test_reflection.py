import pytest

from rubricdb.schemas import ProposedPair

from support import toy

CATALOGUE = [{"id": f"c{n}", "criterion": f"Criterion {n}.", "skill": f"Skill {n}."} for n in range(5)]


class Scripted:
    label = "scripted"
    candidates = (ProposedPair(id="probe", criterion="Probe.").as_rubric(),)

    def __init__(self, propose):
        self.propose = propose

    def refine(self, request):
        raise ConnectionError("the model is down")


def added(ledger):
    return [(row["step"], row["subject"]) for row in ledger.run().history("rubric") if row["action"] == "add"]


def test_the_catalogue_adds_only_pairs_whose_fault_was_seen_the_commonest_first(ledger):
    def judge(rollout, rubric):
        return toy.sample_of(rollout) >= {"c1": 1, "c3": 4}.get(rubric.id, 0)

    toy.train(toy.drive(ledger, rubrics=[], reflector=CATALOGUE, judge=judge), 4)
    assert added(ledger) == [(2, "c3"), (2, "c1")]
    assert "from 4 rollouts with the fault, such as 1-0000-0; proposed by catalogue (no model)" in str(
        ledger.run().why("c1")
    )


def test_additions_keep_to_the_limit_of_a_window_and_the_room_that_retirements_leave(ledger):
    def judge(rollout, rubric):
        return toy.half_pass(rollout) or (rubric.id == "c0" and rollout.step > 4)

    limits = {"lifecycle.max_added": 2, "lifecycle.max_pairs": 3}
    toy.train(toy.drive(ledger, limits, rubrics=[], reflector=CATALOGUE, judge=judge), 8)
    assert added(ledger) == [(2, "c0"), (2, "c1"), (4, "c2"), (6, "c3")]


def test_a_behaviour_that_relapses_returns_as_a_new_pair(ledger):
    def judge(rollout, rubric):
        return rubric.id == "c0" and rollout.step in (3, 4)

    toy.train(toy.drive(ledger, rubrics=[], reflector=CATALOGUE[:1], judge=judge), 8)
    assert toy.actions(ledger.run(), "c0") == [(2, "add"), (4, "retire")]
    assert toy.actions(ledger.run(), "c0-2") == [(6, "add"), (8, "activate")]
    assert ledger.run().replay()["mismatches"] == []


def test_invalid_and_repeated_items_are_dropped(ledger):
    def propose(request):
        faulty, clean, *_ = request.diagnoses
        assert len(request.diagnoses) == 5
        cited = {"evidence": [faulty], "counterexamples": [clean]}
        return [
            {"id": "invented", "criterion": "A.", "evidence": ["nobody"], "counterexamples": [clean]},
            {"id": "no-contrast", "criterion": "B.", "evidence": [faulty]},
            {"id": "no-criterion", **cited},
            {"id": "old-wording", "criterion": " is  TIDY. ", **cited},
            {"id": "good", "criterion": "C.", **cited},
            {"id": "good", "criterion": "D.", **cited},
        ]

    toy.train(toy.drive(ledger, {"lifecycle.max_diagnoses": 5}, reflector=Scripted(propose)), 2)
    assert added(ledger) == [(0, "tidy"), (2, "good")]


def test_a_reflector_that_fails_adds_nothing_and_leaves_the_skill_as_it_was(ledger):
    toy.train(toy.drive(ledger, reflector=Scripted(lambda request: 1 / 0), judge=lambda: False), 4)
    assert toy.actions(ledger.run()) == [(0, "add"), (2, "activate"), (4, "refine")]
    assert [(skill["version"], skill["status"]) for skill in ledger.run().skills()] == [(1, "active")]
    assert set(ledger.sql("SELECT error FROM proposals")["error"]) == {
        "ZeroDivisionError: division by zero",
        "ConnectionError: the model is down",
    }


@pytest.mark.parametrize(
    ("reflector", "is_refined"),
    [
        (None, False),
        (Scripted(lambda request: []), False),
        (CATALOGUE, False),
        ([toy.PAIR | {"refinements": []}], False),
        ([toy.PAIR], True),
    ],
)
def test_a_rubrics_refinements_are_either_used_or_warned_of(ledger, caplog, reflector, is_refined):
    toy.train(toy.drive(ledger, reflector=reflector, judge=lambda: False), 4)
    assert ("Be very tidy." in [skill["text"] for skill in ledger.run().skills()]) == is_refined
    assert caplog.text.count("'refinements', such as those of 'tidy', are not used") == (not is_refined)


def test_a_fault_late_in_the_catalogue_is_seen_and_criteria_that_begin_alike_stay_apart(ledger):
    catalogue = [{"criterion": f"The response does not contain any {letter}."} for letter in "abcdefgh"]
    toy.train(toy.drive(ledger, rubrics=[], reflector=catalogue, judge=lambda: False), 2)
    assert len(added(ledger)) == 8
