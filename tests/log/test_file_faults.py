"""Each file operation of a commit, a publish and a checkpoint in turn: a dead stop, a full disk and an I/O error."""

import errno
import json
import sys
from contextlib import closing, contextmanager

import pytest

from rubricdb.ledger import Ledger
from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.log import store
from rubricdb.ledger.log.blob import seal_part
from rubricdb.ledger.log.blocks import to_tables
from rubricdb.ledger.log.disk import durable_file, make_folder, naming, sync_tree
from rubricdb.ledger.log.files import FileLog
from rubricdb.ledger.projections import stored
from rubricdb.schemas import Rollout, Verdict
from rubricdb.schemas.facts import CheckpointSaved, StepTrained
from rubricdb.trainers.checkpoints import Checkpoints

from support.commits import in_pieces
from support.fault_trials import Trials, Work
from support.toy import drive

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the faulty disk finds files through /proc")
SLOW = [pytest.mark.slow, pytest.mark.one_core]
FOLDER = "data/ledger"
OF_A_COMMIT = ("create", "write", "fsync", "os.link", "os.remove")


def read_log(root):
    """Checks each seal and the chain, and that there is no gap."""
    log = FileLog(root / FOLDER, may_be_new=True)
    assert log.catch_up() == log.length()
    return log


def logged(log, event_type, field):
    blocks = (block for link in log.chain.links for block in log.blocks(link.number, only=event_type))
    return [value for block in blocks for value in block.table[field].to_pylist()]


def require_same_head(log, root):
    log.catch_up()
    assert log.chain.links == read_log(root).chain.links


@contextmanager
def opened(root):
    """Ends as a kill would, with no last flush or publish."""
    ledger = Ledger.open(root / FOLDER)
    try:
        yield ledger
    finally:
        ledger._recorder._buffers.clear()
        ledger._database.publish = lambda: None
        ledger.close()


def facts(name):
    return [Rollout(run="x", id=name, task="t"), Verdict(run="x", rollout=name, rubric="a", outcome="pass")]


class Commit(Work):
    must_meet = OF_A_COMMIT

    def __init__(self, *earlier):
        self.before, self.after = list(earlier), [*earlier, "new"]

    def prepare(self, root):
        for name in self.before:
            read_log(root).append(to_tables(facts(name)), name)

    @contextmanager
    def process(self, root):
        log = read_log(root)
        yield lambda: self.append(log), lambda: require_same_head(log, root)

    def append(self, log):
        log.append(to_tables(facts("new")), "new")

    def held(self, root):
        rollouts = logged(log := read_log(root), Rollout, "id")
        assert logged(log, Verdict, "rollout") == rollouts
        return rollouts


class CommitInParts(Commit):
    def append(self, log):
        (one, first), (other, second) = (seal_part(*table) for table in to_tables(facts("new")).items())
        own = to_tables([StepTrained(run="x", policy_version=0, rollouts=0)])
        with durable_file(log.folder, first) as file, durable_file(log.folder, second) as other_file:
            log.append(own, "in parts", parts={one: file, other: other_file})


class CommitInPieces(Commit):
    def append(self, log):
        rollout, verdict = facts("new")
        with in_pieces():
            log.append(to_tables([rollout, verdict.model_copy(update={"raw": "Yes."})]), "new")

    def held(self, root):
        log = read_log(root)
        blocks = [block for link in log.chain.links[1:] for block in log.blocks(link.number, bulk=True)]
        assert [block.table["raw"].to_pylist() for block in blocks[1:]] in ([], [["Yes."]])
        assert all(len(log.read(link.number).footer.pieces) == 2 for link in log.chain.links[1:])
        return super().held(root)


class Flush(Commit):
    @contextmanager
    def process(self, root):
        def record():
            ledger.run("x").record(facts("new"))
            ledger.flush()

        def check():
            assert database_of(ledger).query("FROM rollouts ORDER BY commit")["id"].to_pylist() == self.after
            require_same_head(database_of(ledger).log, root)

        with opened(root) as ledger:
            yield record, check


class Publish(Commit):
    """It is best effort, so a failure is no error. The file is the old one or the new, and the next try mends it."""

    must_meet = ("DuckDB's COMMIT", "DuckDB's CHECKPOINT", "fsync", "os.rename", "os.remove")

    def __init__(self, *, afresh):
        self.afresh = afresh
        self.before = self.after = ["old", "newer"]

    def prepare(self, root):
        with opened(root) as ledger:
            ledger.run("x").record(facts("old"))
            ledger.flush()
            if not self.afresh:
                database_of(ledger).publish()
        read_log(root).append(to_tables(facts("newer")), "newer")

    @contextmanager
    def process(self, root):
        def check():
            assert self.published(root) == 2
            assert database.query("FROM rollouts ORDER BY commit")["id"].to_pylist() == self.after

        with opened(root) as ledger:
            database = database_of(ledger)
            yield database.publish, check

    def held(self, root):
        assert self.published(root) in (1, 2) if (root / FOLDER / stored.FILE_NAME).exists() else self.afresh
        return super().held(root)

    def published(self, root):
        with stored.connect() as connection:
            return len(stored.attach(connection, root / FOLDER))


def toy_driver(ledger):
    return drive(ledger, {"train.keep_checkpoints": 1}, recipe="grpo", rubrics=(), judge=None)


class FinishedStep(Work):
    before, after, must_meet = [], [1], OF_A_COMMIT

    def prepare(self, root):
        with opened(root) as ledger:
            next(toy_driver(ledger).batches(1, include_empty=True))

    @contextmanager
    def process(self, root):
        def finish():
            if not driver.is_between_steps:
                driver.finish_step(state={"weight": 1})

        def check():
            assert driver.step == 1
            require_same_head(database_of(ledger).log, root)

        with opened(root) as ledger:
            driver = toy_driver(ledger)
            driver.begin()
            next(driver.batches(1, include_empty=True), None)
            yield finish, check

    def held(self, root):
        log = read_log(root)
        assert logged(log, CheckpointSaved, "step") == logged(log, StepTrained, "step")
        return logged(log, StepTrained, "step")


def save_weights(folder):
    (folder / "engine").mkdir()
    (folder / "engine/weights").write_bytes(b"weights" * 100)


def has_weights(folder):
    return (file := folder / "engine/weights").exists() and file.read_bytes() == b"weights" * 100


class Checkpoint(Work):
    before, after = ["old"], ["old", "new"]
    must_meet = (*OF_A_COMMIT, "os.mkdir", "shutil.rmtree", "os.rmdir")

    def prepare(self, root):
        with opened(root) as ledger:
            Checkpoints(ledger, toy_driver(ledger), "toy", f"{ledger.folder}/checkpoints/toy").save(save_weights, "old")

    @contextmanager
    def process(self, root):
        def check():
            assert [str(folder) for folder in ledger.folder.glob("checkpoints/*/*")] == driver.checkpoints()[-1:]
            require_same_head(database_of(ledger).log, root)

        with opened(root) as ledger:
            driver = toy_driver(ledger)
            driver.begin()
            checkpoints = Checkpoints(ledger, driver, "toy", f"{ledger.folder}/checkpoints/toy")
            yield lambda: checkpoints.save(save_weights, "new"), check

    def held(self, root):
        """Saving again makes another checkpoint, in a folder of its own."""
        log = read_log(root)
        paths, weights = (logged(log, CheckpointSaved, field) for field in ("path", "weights_sha256"))
        newest = root / FOLDER / paths[-1]
        assert len(set(paths)) == len(paths) and has_weights(newest)
        assert json.loads((newest / "rubricdb.json").read_text())["weights_sha256"] == weights[-1]
        return list(dict.fromkeys(weights))


class FirstCheckpointsFolders(Work):
    """What only a run's first checkpoint does, without the cost of a driver."""

    before, after, must_meet = False, True, ("os.mkdir", "fsync")

    def prepare(self, root):
        pass

    @contextmanager
    def process(self, root):
        def save():
            make_folder(folder := root / f"checkpoints/run/step-{len(list(root.glob('*/*/*')))}")
            with naming(folder):
                save_weights(folder)
            sync_tree(folder)

        yield save, lambda: None

    def held(self, root):
        return any(map(has_weights, root.glob("*/*/*")))


@pytest.mark.parametrize(
    "work",
    [
        pytest.param(Commit("old"), id="a commit"),
        pytest.param(Commit(), id="a first commit", marks=SLOW),
        pytest.param(Commit(*"abcdefg"), id="a commit in a new folder", marks=SLOW),
        pytest.param(CommitInParts("old"), id="a commit in parts", marks=SLOW),
        pytest.param(CommitInPieces("old"), id="a commit in pieces", marks=SLOW),
        pytest.param(Flush("old"), id="a flush", marks=SLOW),
        pytest.param(FinishedStep(), id="a finished step", marks=SLOW),
        pytest.param(Publish(afresh=True), id="a first publish", marks=SLOW),
        pytest.param(Publish(afresh=False), id="a publish", marks=SLOW),
        pytest.param(FirstCheckpointsFolders(), id="a first checkpoint's folders"),
        pytest.param(Checkpoint(), id="a checkpoint", marks=SLOW),
    ],
)
def test_no_fault_loses_or_doubles_anything(work, tmp_path, monkeypatch):
    if isinstance(work, Commit):
        monkeypatch.setattr(store, "_COMMITS_PER_FOLDER", 8)
    starts_slowly = isinstance(work, FinishedStep | Checkpoint)
    with closing(Trials(work, tmp_path.resolve(), starts_slowly=starts_slowly)) as trials:
        faults = trials.faults()
        assert [kind for kind in work.must_meet if not any(one.startswith(kind) for one in trials.operations)] == []
        for fault, at in faults:
            try:
                trials.strike(fault, at)
            except Exception as error:
                error.add_note(f"After {errno.errorcode.get(fault, fault)} at operation {at}: {trials.operations[at]}")
                raise
