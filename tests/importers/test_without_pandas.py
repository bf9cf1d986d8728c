"""The core installs without pandas, which PyArrow wants for times in nanoseconds."""

import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq

from support.processes import run

SCRIPT = """
import sys

class NoPandas:
    def find_spec(name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NoPandas)
from rubricdb.cli.main import main
main([*sys.argv[1:], "--json"])
"""


def test_times_in_nanoseconds_are_read_and_printed(folder, tmp_path):
    time = pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))
    nested = {"at": time, "about": pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 1], time)], ["times"])}
    pq.write_table(pa.table({"rollout": ["r"], "rubric": ["a"], "outcome": ["pass"], **nested}), tmp_path / "t.parquet")
    assert json.loads(run(sys.executable, "-c", SCRIPT, "import", tmp_path / "t.parquet").stdout)["added"] == 2
    printed = run(sys.executable, "-c", SCRIPT, "sql", "SELECT '2020-01-01 00:00:00.123456789'::TIMESTAMP_NS AS t")
    assert json.loads(printed.stdout) == [{"t": "2020-01-01T00:00:00.123456"}]
