"""What a log promises, be it a folder, a topic or a bucket."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rubricdb.ledger import Ledger, verify
from rubricdb.ledger.log import clashes
from rubricdb.ledger.log.base import WriteConflict
from rubricdb.ledger.log.blob import seal, seal_part
from rubricdb.ledger.log.blocks import to_tables
from rubricdb.ledger.log.locations import open_log
from rubricdb.schemas import BadInput, Conflict, DamagedLedger, DriverReplaced, Rollout, Rubric, Task, Verdict
from rubricdb.schemas.decisions import BranchStarted, RubricDecided
from rubricdb.schemas.facts import PathImported, RunStarted

from support.commits import EVERY_LOG, bulky, contents, keys, tables
from support.processes import run


def decision(run="x", action="keep", basis=1):
    return to_tables([RubricDecided(run=run, basis=basis, actor="rule", rubric="a", version=1, action=action)])


def verdict(rollout):
    return to_tables([Verdict(run="x", rollout=rollout, rubric="a", outcome="pass")])


def task(name):
    return to_tables([Task(run="x", id=name, prompt="p")])


def rubric(name):
    return to_tables([Rubric(run="x", id=name, criterion="c")])


def start():
    return to_tables([RunStarted(run="x", source="drive", package_version="1")])


def an_import(run="x"):
    return to_tables([PathImported(run=run, path="rows.csv", format="table", package_version="1")])


def parts(folder, *names):
    sealed = [seal_part(Rollout, tables(name)[Rollout]) for name in names]
    for part, data in sealed:
        (folder / part.seal).write_bytes(data)
    return {part: folder / part.seal for part, _ in sealed}


def rollouts_in(log, number):
    return [(block.first_row, *block.table["id"].to_pylist()) for block in log.blocks(number, only=Rollout)]


def just_before_it_lands(log, interfere):
    land = log._land

    def late(*arguments):
        log._land = land
        interfere()
        return land(*arguments)

    log._land = late


@pytest.fixture(params=EVERY_LOG)
def location(request, tmp_path):
    return str(tmp_path / "ledger") if request.param == "files" else request.getfixturevalue(request.param)


@pytest.fixture
def log(opened, location):
    return opened(location)


@pytest.fixture
def rival(opened, location):
    return opened(location, "rival")


def test_opening_makes_nothing(log, location):
    assert log.catch_up() == 0
    with pytest.raises(BadInput, match="There is no ledger at"):
        open_log(location, may_be_new=False)
    log.create()
    assert verify(location) == {"ok": True, "commits": 0, "events": 0, "head": "0" * 64, "problems": []}


def test_commits_are_numbered_in_the_order_of_their_acknowledgements(log, rival, opened, location):
    assert [writer.append(tables(name), name) for writer, name in zip([log, rival] * 2, "abcd", strict=True)] == [
        1,
        2,
        3,
        4,
    ]
    assert keys(log) == list("abcd")
    assert contents(log) == contents(rival) == contents(opened(location, "third"))
    assert verify(location)["head"] == log.chain.hash_at(4)


def test_a_log_that_is_opened_again_goes_on_where_it_was(log, opened, location):
    log.append(tables("a"), "a")
    log.close()
    again = opened(location)
    assert (again.append(tables("a"), "a"), again.append(tables("b"), "b")) == (1, 2)
    assert again.folder == log.folder


def test_a_retry_adds_nothing_and_other_events_conflict(log, rival):
    assert log.append(decision(basis=1), "key") == rival.append(decision(basis=2), "key") == 1
    with pytest.raises(Conflict):
        log.append(decision(action="retire"), "key")
    assert keys(rival) == ["key"]


@pytest.mark.parametrize(("rivals_key", "kept"), [("mine", ["mine"]), ("theirs", ["theirs", "mine"])])
def test_the_key_rule_is_applied_again_after_losing_a_race(log, rival, rivals_key, kept):
    just_before_it_lands(log, lambda: rival.append(tables(), rivals_key))
    assert log.append(tables(), "mine") == len(kept)
    assert keys(rival) == kept and contents(log) == contents(rival)
    assert not list(log.folder.rglob(".tmp-*"))


def test_the_loser_of_a_race_for_a_key_conflicts(log, rival):
    just_before_it_lands(log, lambda: rival.append(tables("theirs"), "key"))
    with pytest.raises(Conflict):
        log.append(tables("mine"), "key")
    assert keys(rival) == ["key"] and rollouts_in(log, 1) == [(0, "theirs")]


def test_a_newer_claim_shuts_out_the_older_driver_of_that_run_alone(log, rival):
    assert [log.claim("x"), log.claim("y"), rival.claim("x")] == [1, 1, 2]
    with pytest.raises(DriverReplaced):
        log.append(tables(), "late", driver="x/driver/1")
    assert log.append(tables(), "other run", driver="y/driver/1") == 4
    assert rival.append(tables(), "late", driver="x/driver/2") == 5


def test_a_claim_shuts_out_a_commit_that_is_on_its_way(log, rival):
    log.claim("x")
    just_before_it_lands(log, lambda: rival.claim("x"))
    with pytest.raises(DriverReplaced):
        log.append(tables(), "late", driver="x/driver/1")
    assert keys(rival) == keys(log) == ["x/driver/1", "x/driver/2"]


def test_two_who_claim_at_once_get_different_claims(log, rival):
    just_before_it_lands(log, lambda: rival.claim("x"))
    assert log.claim("x") == 2


CLASHES = {
    "other rollouts": (tables("a"), tables("b"), False),
    "verdicts on other rollouts": (verdict("a"), verdict("b"), False),
    "a task named like a rollout": (task("a"), tables("a"), False),
    "a rollout's id in another run": (tables("a"), tables("a", run="y"), False),
    "another run's decision": (tables("a"), decision("y"), False),
    "another run's import": (tables("a"), an_import("y"), False),
    "a decision after a rollout": (decision(), tables("a"), False),
    "the same rollout": (tables("a"), tables("a", reward=1), True),
    "verdicts on the same rollout": (verdict("a"), verdict("a"), True),
    "the same task": (task("a"), task("a"), True),
    "a rollout after a decision": (tables("a"), decision(), True),
    "two decisions": (decision(), decision(action="retire"), True),
    "a rollout after an import": (tables("a"), an_import(), True),
    "an import after another rollout": (an_import() | tables("b"), tables("a"), False),
    "an import after a decision": (an_import() | verdict("b"), decision(), False),
    "an import after another rubric": (an_import() | verdict("b"), rubric("other"), False),
    "an import after the same rollout": (an_import() | verdict("a"), tables("a"), True),
    "an import after the same task": (an_import() | task("a"), task("a"), True),
    "an import after a rubric that it judges on": (an_import() | verdict("b"), rubric("a"), True),
    "an import after a new branch": (an_import(), to_tables([BranchStarted(run="x", parent=0, actor="driver")]), True),
    "recorded facts after another worker's rubric": (tables("a") | rubric("mine"), rubric("theirs"), False),
    "recorded facts after the same rubric": (rubric("same"), rubric("same"), True),
    "recorded facts after their run's start": (tables("a"), start(), True),
}


@pytest.mark.parametrize("is_on_its_way", [False, True])
@pytest.mark.parametrize("case", CLASHES)
def test_only_what_bears_on_a_commit_overtakes_it(log, rival, case, is_on_its_way):
    mine, theirs, is_a_clash = CLASHES[case]
    by_ids = PathImported in mine or case.startswith("recorded")

    def get_ahead():
        rival.append(theirs, "theirs")
        rival.append(tables(run="z"), "unrelated")

    just_before_it_lands(log, get_ahead) if is_on_its_way else get_ahead()
    if is_a_clash:
        with pytest.raises(WriteConflict):
            log.append(mine, "mine", checked_to=0, by_ids=by_ids)
        assert keys(rival) == ["theirs", "unrelated"]
    assert log.append(mine, "mine", checked_to=1 if is_a_clash else 0, by_ids=by_ids) == 3
    assert contents(log) == contents(rival)


def test_a_commit_may_be_larger_than_any_message(log, rival):
    log.append(events := bulky("large", 3 * 2**20), "large")
    assert rival.catch_up() == 1
    assert len(rival.read_part(*rival.read(1).footer.pieces).data) > 3 * 2**20 and rival.holds(1, events)


def test_a_commit_in_parts_is_read_whole(log, rival, location, tmp_path):
    assert log.append(an_import(), "import", parts=parts(tmp_path, "a", "b")) == rival.catch_up() == 1
    assert rollouts_in(rival, 1) == [(1, "a"), (2, "b")]
    assert verify(location)["events"] == 3


def test_the_parts_of_a_refused_commit_are_never_read_and_can_be_sent_again(log, rival, location, tmp_path):
    files = parts(tmp_path, "a")
    just_before_it_lands(log, lambda: rival.append(verdict("a"), "b"))
    with pytest.raises(WriteConflict):
        log.append(an_import(), "import", checked_to=0, by_ids=True, parts=files)
    log.forget_parts(files)
    assert verify(location)["events"] == 1
    assert log.append(an_import(), "import", checked_to=1, by_ids=True, parts=files) == rival.catch_up() == 2
    assert rollouts_in(rival, 2) == [(1, "a")]


def test_an_import_in_parts_lands_behind_commits_on_other_ids(log, rival, tmp_path):
    rival.append(tables("c"), "c")
    just_before_it_lands(log, lambda: rival.append(verdict("d"), "d"))
    assert (
        log.append(an_import(), "import", checked_to=0, by_ids=True, parts=parts(tmp_path, "a", "b"))
        == rival.catch_up()
        == 3
    )
    with pytest.raises(WriteConflict):  # The parts of an earlier commit are not read.
        rival.append(an_import() | tables("e"), "another", checked_to=2, by_ids=True)


def test_an_import_that_loses_races_reads_its_parts_once_and_each_winner_once(opened, tmp_path, monkeypatch):
    log, rival = opened(str(tmp_path / "ledger")), opened(str(tmp_path / "ledger"), "rival")
    names, link, subjects, reads = iter("cdefg"), log.store.link, clashes.IdFootprint._subjects, []
    check, checked = clashes.IdFootprint.is_upset_by, []

    def outrun(file, number):
        if name := next(names, None):
            rival.append(tables(name), name)
        return link(file, number)

    monkeypatch.setattr(log.store, "link", outrun)
    monkeypatch.setattr(clashes.IdFootprint, "_subjects", lambda own: reads.append(1) or subjects(own))
    monkeypatch.setattr(clashes.IdFootprint, "is_upset_by", lambda *both: checked.append(1) or check(*both))
    assert log.append(an_import(), "import", checked_to=0, by_ids=True, parts=parts(tmp_path, "a", "b")) == 6
    assert (len(reads), len(checked)) == (1, 5)


def test_an_import_that_format_1_sent_clashes_with_any_commit_to_its_run(opened, topic):
    log = opened(topic)
    log.append(tables("a"), "a")
    data = seal(an_import() | tables("b"), key="import", driver=None, seen=0, seen_chain="0" * 64)
    log._send(data, checked_to=0)
    assert log.catch_up() == 1
    log._send(data, checked_to=0, by_ids=True)
    assert log.catch_up() == 2


@pytest.fixture
def source(opened, tmp_path):
    source = opened(tmp_path / "source")
    source.claim("x")
    source.append(tables(), "step", driver="x/driver/1")
    source.append(an_import(), "import", parts=parts(tmp_path, "a"))
    return source


def test_sealed_commits_keep_their_bytes_and_head(log, rival, source):
    for blob in map(source.read, (1, 2, 3)):
        log.append_sealed(blob, {part: source.store.part_path(part.seal) for part in blob.footer.parts})
    assert contents(rival) == contents(source)
    assert rollouts_in(rival, 3) == [(1, "a")]


def test_a_sealed_commit_takes_its_own_number_or_none(log, rival, source):
    with pytest.raises(DamagedLedger, match="replaced or moved"):
        log.append_sealed(source.read(2), {})
    just_before_it_lands(log, lambda: rival.append(tables(), "theirs"))
    with pytest.raises(Conflict, match="Another process is writing"):
        log.append_sealed(source.read(1), {})
    assert keys(rival) == keys(log) == ["theirs"]


def test_writers_at_once_lose_and_double_nothing(opened, location):
    logs = [opened(location, f"host-{number % 2}") for number in range(4)]

    def write(writer):
        names = [name for turn in range(5) for name in (f"shared-{turn}", f"own-{writer}-{turn}")]
        return {name: logs[writer].append(tables(name), name) for name in names}

    with ThreadPoolExecutor(4) as pool:
        acknowledged = {pair for told in pool.map(write, range(4)) for pair in told.items()}
    assert acknowledged == {(key, number) for number, key in enumerate(keys(logs[0]), 1)}
    assert len(acknowledged) == 25
    assert all(contents(log) == contents(logs[0]) for log in logs)


def test_a_closed_ledger_takes_nothing(location):
    with Ledger.open(location) as ledger:
        recording = ledger.run("x")
    with pytest.raises(BadInput, match="closed"):
        recording.record([Rollout(id="late", task="t")])
    ledger.close()
    assert verify(location)["commits"] == 0


def test_what_is_buffered_is_committed_at_exit(log, location):
    script = """
import sys
from rubricdb.ledger import Ledger
from rubricdb.schemas import Rollout
Ledger.open(sys.argv[1]).run("x").record([Rollout(id="last", task="t")])
"""
    assert run(sys.executable, "-c", script, location, timeout=120).stderr == ""
    assert log.catch_up() == 1 and rollouts_in(log, 1) == [(1, "last")]
