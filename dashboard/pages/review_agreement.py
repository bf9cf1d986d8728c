"""Review's second view: how people agree with the judge and with each other, and the judge's calibration."""

from ...ledger.audit.calibration import FEW_LABELS, calibrate
from ...ledger.audit.results import Calibration
from ...ledger.audit.reviewers import Concord, Label, Reviewer, team_review
from ...ledger.reports.figures import counted, interval_text, percent
from ...ledger.reports.scope import Scope
from .. import html, identity, reviewing, tables, url
from ..tables import Column
from ..view import View

_ROWS = 10


def _calibrations(scope: Scope, rubric: str | None, judge: str) -> list[Calibration]:
    return [row for row in calibrate(scope, rubric, judge, older_labels=False) if row["labels"]]


def _name(label: Label | Reviewer) -> str:
    return label["person"].removeprefix("human:")


def _tile(concord: Concord | None, if_none: str) -> html.Noted:
    if concord is None or not concord.pairs:
        return html.Noted(None, if_none)
    kappa = "" if concord.kappa is None else f", kappa {concord.kappa:.2f}"
    return html.Noted(percent(concord.alike, concord.pairs), f"{concord.alike:,} of {concord.pairs:,}{kappa}")


def _share(concord: Concord) -> float | None:
    return concord.alike / concord.pairs if concord.pairs else None


def _reviewers(rows: list[Reviewer]) -> None:
    columns: list[Column[Reviewer]] = [
        Column("Reviewer", _name, width=220),
        Column("Labels", "labels", "count"),
        Column("With the judge", lambda row: _share(row["with_judge"]), "share", 170),
        Column("Kappa", lambda row: row["with_judge"].kappa and round(row["with_judge"].kappa, 2), "number"),
        Column("With colleagues", lambda row: _share(row["with_people"]), "share", 170),
        Column("Shared", lambda row: row["with_people"].pairs, "count"),
    ]
    tables.show(rows, columns, "reviewers", size=_ROWS)


def _calibration(rows: list[Calibration]) -> None:
    html.title(
        "The judge's calibration",
        "Sensitivity is the share of true passes that it passes, and specificity of true fails that it fails. "
        "The corrected pass rate needs labels on both its passes and its fails, "
        f"and with fewer than {FEW_LABELS} labels it is rough.",
    )

    def rubric(row: Calibration) -> str:
        if row["rubric"] is None:
            return "The tasks' own rubrics"
        return row["rubric"] if row["version"] == 1 else f"{row['rubric']}, version {row['version']}"

    def interval(row: Calibration) -> str | None:
        return None if row["low"] is None or row["high"] is None else interval_text([row["low"], row["high"]])

    columns: list[Column[Calibration]] = [
        Column("Rubric", rubric, width=210),
        Column("Labels", "labels", "count", 70),
        Column("Sensitivity", "sensitivity", "share", 125),
        Column("Specificity", "specificity", "share", 125),
        Column("Judged", "judged_rate", "share", 125),
        Column("Corrected", "rate", "share", 125),
        Column("95% interval", interval, width=110, sort="interval"),
    ]

    def opens(row: Calibration) -> str | None:
        return (
            url.address("review", tab="agreement", rubric=row["rubric"], judge=url.get("judge"))
            if row["rubric"]
            else None
        )

    tables.show(rows, columns, "calibration", order="-labels", size=_ROWS, opens=opens if len(rows) > 1 else None)
    if len(rows) == 1:
        html.faint(" ".join(rows[0]["notes"]))


def _against_judge(rows: list[Label]) -> None:
    html.title("Where people and the judge differ")
    has_reasons = any(row["judges_reason"] for row in rows)
    columns: list[Column[Label]] = [
        Column("Rollout", "rollout", width=110),
        Column("Rubric", lambda row: row["criterion"] or row["rubric"], width=240 if has_reasons else 500),
        Column("Reviewer", _name, width=110),
        Column("Their label", "outcome", "badge", 90),
        Column("Judge", "judged", "badge", 80),
    ]
    if has_reasons:
        columns.append(Column("The judge's reason", "judges_reason", width=260))
    tables.show(rows, columns, "differing", size=_ROWS, lines=2, opens=_to_rollout)


def _disputes(pairs: list[tuple[Label, Label]]) -> None:
    def said(label: Label) -> str:
        return ": ".join(filter(None, (_name(label), label["reason"])))

    html.title("Where people differ")
    rows = [(first, second) if first["outcome"] == "pass" else (second, first) for first, second in pairs]
    columns: list[Column[tuple[Label, Label]]] = [
        Column("Rollout", lambda pair: pair[0]["rollout"], width=110),
        Column("Rubric", lambda pair: pair[0]["criterion"] or pair[0]["rubric"], width=240),
        Column("Passed by", lambda pair: said(pair[0]), width=230),
        Column("Failed by", lambda pair: said(pair[1]), width=230),
        Column("Judge", lambda pair: pair[0]["judged"], "badge", 80),
    ]
    tables.show(rows, columns, "disputes", size=_ROWS, lines=2, opens=lambda pair: _to_rollout(pair[0]))


def _to_rollout(label: Label) -> str:
    return url.address("rollouts", rollout=label["rollout"])


def show(view: View, judge: str | None, rubric: str | None) -> None:
    team = view.ask(team_review, judge, rubric)
    if team["outdated"]:
        html.faint(f"Agreement leaves out {counted(team['outdated'], 'label')} on older versions of rubrics.")
    if not team["reviewers"] and not team["outdated"]:
        return html.notice(f"No person has labelled a verdict of this {'rubric' if rubric else 'run'} yet.")
    own = next((row["with_judge"] for row in team["reviewers"] if _name(row) == identity.name()), None)
    shared = f"No verdict has two labels yet. The overlap is {float(reviewing.overlap()):.0%}."
    html.tiles(
        {
            "You and the judge": _tile(own, "You have no label to compare."),
            "Everyone and the judge": _tile(team["with_judge"], "There is no label to compare."),
            "Between people": _tile(team["between_people"], shared),
        }
    )
    if team["reviewers"]:
        html.faint("Review draws the judge's passes and fails equally often. For the whole run, see the calibration.")
        _reviewers(team["reviewers"])
    calibrations = view.ask(_calibrations, rubric, judge) if judge else []
    if calibrations:
        _calibration(calibrations)
    if team["against_judge"]:
        _against_judge(team["against_judge"])
    if team["disputes"]:
        _disputes(team["disputes"])
