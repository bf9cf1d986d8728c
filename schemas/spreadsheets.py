"""The pattern of cells that a spreadsheet would run as formulas. An apostrophe before one makes it text."""

# Apostrophes are matched too, so that text which had one of its own gets it back.
FORMULA_START = "'*([ \t\r\n]*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])"
