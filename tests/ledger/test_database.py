import random
import shutil
import sys

import duckdb
import polars as pl
import pytest
from sqlmodel import Session, SQLModel, create_engine, select

from rubricdb.ledger import Ledger
from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.projections import backlog, stored
from rubricdb.schemas import BadInput, Rollout, Rubric, Task, Verdict
from rubricdb.schemas.tables import TABLES

from support import toy
from support.processes import run

pytestmark = pytest.mark.real_database


def rubrics(folder):
    with Ledger.open(folder) as ledger:
        return ledger.run().rubrics()


def execute(path, sql):
    with duckdb.connect(path) as connection:
        return connection.execute(sql).fetchall()


def overwrite_blocks(path):
    data = path.read_bytes()
    path.write_bytes(data[:300_000] + bytes(len(data) - 300_000))


def replace_with_another_ledgers(path):
    with Ledger.open(path.parent.with_name("other")) as other:
        other.run("other").record([Rollout(id="r", task="t")])
    shutil.copy(other.folder / path.name, path)


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "not a database": lambda path: path.write_bytes(b"x" * 20_000),
    "blocks overwritten": overwrite_blocks,
    "rows deleted": lambda path: execute(path, "DELETE FROM verdicts WHERE outcome = 'fail'"),
    "table dropped": lambda path: execute(path, "DROP TABLE verdicts"),
    "another release's": lambda path: execute(
        path, "UPDATE about SET layout = 'x'; UPDATE verdicts SET outcome = 'pass'"
    ),
    "another ledger's": replace_with_another_ledgers,
    "left with a wal": lambda path: path.with_name("ledger.duckdb.wal").write_bytes(b"x" * 100),
}


OUTCOMES = "SELECT outcome, count(*) FROM verdicts GROUP BY 1 ORDER BY 1"


@pytest.fixture(scope="module")
def undamaged(tmp_path_factory):
    """A ledger's folder, its rubrics, and the outcomes in its database."""
    with Ledger.open(tmp_path_factory.mktemp("undamaged")) as ledger:
        toy.train(toy.drive(ledger), 2)
    return ledger.folder, rubrics(ledger.folder), execute(ledger.folder / "ledger.duckdb", OUTCOMES)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_database_that_is_of_no_use_is_rebuilt_from_the_log(undamaged, folder, damage):
    original, expected, verdicts = undamaged
    path = shutil.copytree(original, folder) / "ledger.duckdb"
    DAMAGE[damage](path)
    assert rubrics(folder) == expected
    assert execute(path, OUTCOMES) == verdicts


@pytest.fixture(scope="module")
def with_reasons(tmp_path_factory):
    """A ledger whose last reasons lie beyond the first batch of a stream, and those reasons."""
    reasons = [random.Random(number).randbytes(20).hex() for number in range(300)]
    verdicts = {"rollout": "r", "rubric": [f"k{n}" for n in range(130_000)], "outcome": "pass"}
    with Ledger.open(tmp_path_factory.mktemp("with_reasons")) as ledger:
        frame = pl.DataFrame(verdicts | {"reason": [None] * 129_700 + reasons})
        ledger.run("x").record([Rollout(id="r", task="t")], frame)
    return ledger.folder, reasons


def record_again(ledger):
    reason = random.Random(299).randbytes(20).hex()
    ledger.run("x").record(verdicts=[Verdict(rollout="r", rubric="k129999", outcome="pass", reason=reason)])
    ledger.flush()
    return database_of(ledger).query("SELECT reason FROM verdicts")["reason"].to_pylist()


def export(ledger):
    ledger.run().export(ledger.folder.with_name("out.parquet"))
    return pl.read_parquet(ledger.folder.with_name("out.parquet"))["reason"]


READING_REASONS = {
    "sql": lambda ledger: ledger.sql("SELECT reason FROM verdicts")["reason"],
    "a stream": lambda ledger: database_of(ledger).batches("FROM verdicts").read_all()["reason"].to_pylist(),
    "export": export,
    "a writer": record_again,
}


@pytest.mark.parametrize("read", READING_REASONS)
def test_a_block_with_a_bad_checksum_is_mended_by_whoever_reads_it(with_reasons, folder, read):
    original, reasons = with_reasons
    path = shutil.copytree(original, folder) / "ledger.duckdb"
    ((block,),) = execute(
        path,
        "SELECT max(block_id) FROM pragma_storage_info('verdicts') "
        "WHERE column_name = 'reason' AND segment_type = 'VARCHAR' AND row_group_id = 1",
    )
    data = bytearray(path.read_bytes())
    data[3 * 4096 + block * 256 * 1024 + 100] ^= 1
    path.write_bytes(data)
    with Ledger.open(folder) as ledger:
        assert list(filter(None, READING_REASONS[read](ledger))) == reasons
    assert execute(path, "SELECT count(DISTINCT reason) FROM verdicts") == [(len(reasons),)]


@pytest.mark.parametrize(
    "query", ["SELECT error('Corrupt database file')", "FROM nowhere", "FROM json_execute_serialized_sql('{}')"]
)
def test_a_users_bad_query_rebuilds_nothing(undamaged, monkeypatch, query):
    monkeypatch.setattr("rubricdb.ledger.projections.database.may_be_damage", lambda error: True)
    monkeypatch.setattr(stored, "publish", lambda *_, **__: pytest.fail("The database was rebuilt."))
    with Ledger.open(undamaged[0]) as ledger, pytest.raises(BadInput, match="The query failed"):
        ledger.sql(query)


def test_a_database_that_cannot_be_written_is_done_without(simulated, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    expected = rubrics(simulated)
    (simulated / "ledger.duckdb").unlink()
    monkeypatch.setattr(stored, "publish", full_disk)
    assert rubrics(simulated) == expected


def test_a_folders_name_means_nothing_to_the_database(tmp_path):
    folder = tmp_path / "step=7" / "it's a=b [1]*"
    with Ledger.open(folder) as ledger:
        ledger.run("x").record([Rollout(id="r", task="t", step=2)])
    with Ledger.open(folder) as ledger:
        assert (ledger.runs()[0]["step"], ledger._database.log.store.bytes_read) == (2, 0)


def test_an_older_database_is_never_published_over_a_newer(folder):
    with Ledger.open(folder) as slow:
        slow.run("x").record([Rollout(id="r1", task="t")])
        slow.flush()
        with Ledger.open(folder) as fast:
            fast.run("x").record([Rollout(id="r2", task="t")])
    assert execute(folder / "ledger.duckdb", "SELECT count(*) FROM rollouts") == [(2,)]


def test_the_views_answer_in_plain_duckdb_as_the_reports_do(simulated):
    path = simulated / "ledger.duckdb"
    totals = "SELECT rubric, sum(passed), sum(failed), sum(not_applicable), sum(errors) FROM pass_rates GROUP BY 1"
    names = ("id", "passed", "failed", "not_applicable", "errors")
    judged = [tuple(row[name] for name in names) for row in rubrics(simulated) if row["pass_rate"] is not None]
    assert sorted(execute(path, totals)) == judged
    assert execute(path, "SELECT count(*) FROM events") == execute(path, "SELECT sum(events) FROM commits")
    cells = execute(path, "SELECT successes, failures, priority FROM sampling_priorities WHERE step = 30")
    promise = [(1 + s) / (2 + s + f) * ((1 + f) / (2 + s + f)) ** 2 for s, f, _ in cells]
    assert len(cells) > 5
    assert [priority for *_, priority in cells] == pytest.approx([one / sum(promise) for one in promise])


def test_estimated_priorities_equal_those_that_the_sampler_kept(ledger):
    def judge(rollout, rubric):
        return [True, False, None][(rollout.step * len(rubric.id) + toy.sample_of(rollout)) % 5 % 3]

    pairs = [{"id": name, "criterion": name, "capability": name[0]} for name in ("a", "aa", "bbb")]
    toy.train(toy.drive(ledger, {"lifecycle": "none"}, rubrics=pairs, judge=judge), 9)
    ledger.run("copy").record(
        ledger.sql("SELECT id, task, step FROM rollouts"),
        ledger.sql("SELECT rollout, rubric, outcome FROM verdicts"),
        tasks=[Task(id=task.id, types=task.types) for task in toy.TASKS],
        rubrics=[Rubric(**pair) for pair in pairs],
    )
    for step in (1, 5, 9):
        kept, estimated = (ledger.run(name).priorities(at_step=step) for name in ("toy", "copy"))
        assert kept and estimated == [pytest.approx(row | {"estimated": True}) for row in kept]


def test_sqlmodel_reads_the_database_with_no_loss_of_precision(folder):
    with Ledger.open(folder) as ledger:
        ledger.run("x").record([Rollout(id="r", task="t")], [Verdict(rollout="r", rubric="a", outcome=True, score=0.9)])
    engine = create_engine(f"duckdb:///{folder / 'ledger.duckdb'}", connect_args={"read_only": True})
    with Session(engine) as session:
        assert [(row.rubric, row.score) for row in session.exec(select(TABLES["verdicts"]))] == [("a", 0.9)]
    engine.dispose()
    assert not SQLModel.metadata.tables


def test_a_reader_imports_nothing_heavy(simulated):
    script = (
        "import sys; from rubricdb.ledger import Ledger; run = Ledger.open().run(); run.why(run.rubrics()[0]['id']);"
        "print({'sqlmodel', 'sqlalchemy', 'polars', 'torch'} & set(sys.modules))"
    )
    assert run(sys.executable, "-c", script).stdout.strip() == "set()"


@pytest.mark.parametrize(("pause", "room", "publishes"), [(1e9, 1000, False), (0, 1000, True), (1e9, 40, True)])
def test_a_writer_publishes_a_long_tail_only_after_a_pause_and_a_reader_at_once(
    folder, monkeypatch, pause, room, publishes
):
    monkeypatch.setattr(backlog, "_PAUSE_IN_PUBLISHES", pause)
    monkeypatch.setattr(backlog, "_STARTING_TO_PUBLISH_S", 0.05)
    monkeypatch.setattr(backlog, "_MOST_IN_MEMORY", room)
    with Ledger.open(folder) as writer:
        for number in range(51):
            writer.run("x").record([Rollout(id=number, task="t")])
            writer.flush()
        assert (folder / "ledger.duckdb").exists() == publishes
        with Ledger.open(folder):
            assert (folder / "ledger.duckdb").exists()
