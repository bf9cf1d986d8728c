"""Cells that mean something to a spreadsheet: those that it would run as formulas, and its errors."""

# An apostrophe before one makes it text. Those are matched too, so that text which had one of its own gets it back.
FORMULA_START = "'*([ \t\r\n]*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])"
ERROR_CELLS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"}
