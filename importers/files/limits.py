"""Limits on the size of input, which no real file comes near. docs/importing.md states them."""

MAX_RECORD_CHARS = 128 * 2**20  # A line of a table, or one record of a log.
MAX_NESTING = 200
MAX_MEMBER_BYTES = 2 * 2**30  # One file in an archive, or one row group of a Parquet file, unpacked.
MAX_ARCHIVE_BYTES = 16 * 2**30
MAX_WHOLE_BYTES = 256 * 2**20  # Tasks, rubrics and configs, which are held in memory.


def in_units(size: int) -> str:
    return f"{size / 2**30:,.3g} GiB" if size >= 2**30 else f"{size / 2**20:,.0f} MiB"
