"""A judge's pass rate, corrected by people's labels. The labels are stratified by the judge's outcome."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Draws = NDArray[np.float64]

_DRAWS = 4000
# Not 2.5%: counts are whole numbers, and with that tail the coverage dips below 93% at some rates.
_TAIL = 0.02
_NEARLY_ALL = 0.95


class Stratum(NamedTuple):
    """The verdicts on which a judge gave one outcome: how many, how many have a label, and how many labels pass."""

    verdicts: int
    labels: int
    passes: int


class Estimate(NamedTuple):
    """A corrected pass rate and its 95% interval. A figure that the labels cannot give is None."""

    rate: float | None
    low: float | None
    high: float | None


@lru_cache(maxsize=512)
def _beta(purpose: int, hits: float, misses: float) -> Draws:
    """Seeded draws of a share. NumPy has frozen the streams of `RandomState`, so they are the same everywhere."""
    return np.random.RandomState(purpose).beta(hits, misses, _DRAWS)


def _share(purpose: int, hits: int, total: int) -> Draws:
    """Draws from Jeffreys' posterior of a share."""
    return _beta(purpose, hits + 0.5, total - hits + 0.5)


def _share_bounds(purpose: int, stratum: Stratum, verdicts: int) -> tuple[Draws | float, Draws | float]:
    """Draws of a stratum's true pass rate, for an interval's lower end and for its upper end.

    They are from Jeffreys' posterior. That covers too little where one stratum has nearly all the `verdicts`, so such a
    one gets Clopper and Pearson's bounds. An end that no label speaks against stays open.
    """
    passes = stratum.passes
    fails = stratum.labels - passes
    shift = 0.5 if stratum.verdicts > _NEARLY_ALL * verdicts else 0.0
    lower = _beta(purpose, passes + 0.5 - shift, fails + 0.5 + shift) if passes else 0.0
    upper = _beta(purpose, passes + 0.5 + shift, fails + 0.5 - shift) if fails else 1.0
    return lower, upper


def _estimate(rate: float | None, lower: Draws, upper: Draws) -> Estimate:
    """The rate with the interval of these draws, which is widened to hold it if it does not."""
    cut = int(_TAIL * _DRAWS)
    low = float(np.sort(lower)[cut])
    high = float(np.sort(upper)[-1 - cut])
    if rate is None:
        return Estimate(None, low, high)
    return Estimate(rate, min(low, rate), max(high, rate))


class Strata(NamedTuple):
    """What one judge passed and failed, with people's labels on each."""

    passed: Stratum
    failed: Stratum

    @property
    def verdicts(self) -> int:
        return self.passed.verdicts + self.failed.verdicts

    @property
    def labels(self) -> int:
        return self.passed.labels + self.failed.labels

    @property
    def judged_rate(self) -> float | None:
        return self.passed.verdicts / self.verdicts if self.verdicts else None

    @property
    def is_covered(self) -> bool:
        """Whether each outcome that the judge gave has a label."""
        return self.labels > 0 and all(one.labels or not one.verdicts for one in self)

    def _true_passes(self) -> list[float]:
        """How many of the judge's passes, and of its fails, people would pass."""
        return [one.verdicts * one.passes / one.labels if one.labels else 0.0 for one in self]

    @property
    def sensitivity(self) -> float | None:
        """The share of true passes that the judge passes."""
        found, missed = self._true_passes()
        return found / (found + missed) if self.is_covered and found + missed else None

    @property
    def specificity(self) -> float | None:
        """The share of true fails that the judge fails."""
        found, missed = self._true_passes()
        caught = self.failed.verdicts - missed
        let_through = self.passed.verdicts - found
        return caught / (caught + let_through) if self.is_covered and caught + let_through else None

    def _draws(self) -> tuple[Draws, Draws, Draws]:
        """The judge's rate, and the true passes that it found and that it missed, as shares of all verdicts."""
        judged = _share(0, self.passed.verdicts, self.verdicts)
        found = judged * _share(1, self.passed.passes, self.passed.labels)
        missed = (1 - judged) * _share(2, self.failed.passes, self.failed.labels)
        return judged, found, missed

    def corrected(self) -> Estimate:
        """The pass rate that people would give. With labels on only one of two outcomes, there is only an interval."""
        if not self.labels:
            return Estimate(None, None, None)
        rate = sum(self._true_passes()) / self.verdicts if self.is_covered else None
        judged = _share(0, self.passed.verdicts, self.verdicts)
        passed_low, passed_high = _share_bounds(1, self.passed, self.verdicts)
        failed_low, failed_high = _share_bounds(2, self.failed, self.verdicts)
        lower = judged * passed_low + (1 - judged) * failed_low
        upper = judged * passed_high + (1 - judged) * failed_high
        return _estimate(rate, lower, upper)

    def chance_of_sensitivity_below(self, threshold: float) -> float:
        _, found, missed = self._draws()
        return float(np.mean(found / (found + missed) < threshold))

    def carried_to(self, other: "Strata") -> Estimate:
        """The true rate behind other verdicts, if the judge errs there as it does here (Rogan and Gladen)."""
        if self.sensitivity is None or self.specificity is None or other.judged_rate is None:
            return Estimate(None, None, None)
        skill = self.sensitivity + self.specificity - 1
        if skill <= 0:
            return Estimate(None, None, None)
        rate = float(np.clip((other.judged_rate + self.specificity - 1) / skill, 0, 1))
        judged, found, missed = self._draws()
        sensitivity = found / (found + missed)
        leniency = (judged - found) / (1 - found - missed)
        there = _share(3, other.passed.verdicts, other.verdicts)
        draws = np.clip((there - leniency) / np.maximum(sensitivity - leniency, 1e-9), 0, 1)
        return _estimate(rate, draws, draws)
