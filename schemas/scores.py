"""When a score or a reward counts as 0 or as 1."""

# Sums of parts and 32-bit floats miss a whole number by less than this. tau-bench allows the same.
_TOLERANCE = 1e-6


def snapped(score: float) -> float:
    """0 or 1 for a score within a rounding error of it, and any other as it is. It is for comparing, not storing."""
    return next((whole for whole in (0, 1) if whole - _TOLERANCE <= score <= whole + _TOLERANCE), score)
