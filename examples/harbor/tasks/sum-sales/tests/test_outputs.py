from pathlib import Path

TOTAL = Path("/app/total.txt")


def test_the_file_exists() -> None:
    assert TOTAL.is_file()


def test_the_total_is_right() -> None:
    assert TOTAL.read_text().strip() == "87"
