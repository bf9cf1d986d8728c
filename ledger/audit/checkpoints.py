"""Which batches, verdicts, judges and rubric versions are in a checkpoint's weights."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from ...schemas.errors import BadInput
from ..projections.views import live
from ..reports.checkpoints import CheckpointRow, checkpoints
from ..reports.figures import counted, span, spans
from ..reports.runs import Row
from ..reports.scope import Scope
from .commands import command
from .explanation import Details, Explanation
from .provenance import distrust_today, read_by_updates, updates

_BY_STEP = re.compile(r"(?:(?:checkpoint|ckpt|step)[-_:/@ ]?)?(\d{1,10}|latest)|checkpoint")
_SHORTEST_HASH = 8
_LISTED = 12


def _find(saved: Sequence[CheckpointRow], id_: str) -> CheckpointRow | None:
    """The checkpoint that an id names: by its step, its folder or the start of its weights' hash."""
    match = _BY_STEP.fullmatch(id_)
    if match and saved and match[1] in (None, "latest"):
        return saved[-1]
    path = PurePath(id_)
    for row in reversed(saved):
        has_hash = len(id_) >= _SHORTEST_HASH and (row["weights_sha256"] or "").startswith(id_)
        has_path = row["path"] and path.parts and PurePath(row["path"]).parts[-len(path.parts) :] == path.parts
        if has_hash or has_path or (match and int(match[1]) == row["step"]):
            return row
    return None


def require_no_checkpoint_meant(scope: Scope, id_: str) -> None:
    """Raises a more helpful error for an unknown id that looks like a checkpoint's."""
    if _BY_STEP.fullmatch(id_) and not id_.isdigit():
        steps = [row["step"] for row in checkpoints(scope)]
        known = f"It has checkpoints of {spans(steps)}." if steps else "It has saved none."
        raise BadInput(f"Run {scope.name!r} has no checkpoint {id_!r}. {known}")


def _summed(read: Sequence[Row], *names: str) -> list[Row]:
    """Sums the verdicts that updates read by these columns, with each group's first and last step."""
    groups = defaultdict(list)
    for row in read:
        groups[tuple(row[name] for name in names)].append(row)
    return [
        dict(zip(names, key, strict=True))
        | {
            "verdicts": sum(row["verdicts"] for row in rows),
            "first_step": rows[0]["step"],
            "last_step": rows[-1]["step"],
        }
        for key, rows in groups.items()
    ]


def _listing(title: str, rows: Sequence[Row], names: Sequence[str], noun: str) -> list[str]:
    lines = [
        f"  {name}: {counted(row[noun + 's'], noun)} in {span(row['first_step'], row['last_step'])}"
        for name, row in zip(names[:_LISTED], rows, strict=False)
    ]
    if len(rows) > _LISTED:
        lines.append(f"  and {len(rows) - _LISTED:,} more, which --json lists")
    return [f"{title}:", *lines] if rows else []


def _skills(scope: Scope, where: str) -> list[Row]:
    trained = f"id IN (SELECT unnest(rollouts) FROM {live('advantages', where)})"
    return scope.rows(f"""
        SELECT skill, version, count(*) AS rollouts, min(step) AS first_step, max(step) AS last_step
        FROM (SELECT step, unnest(skills) AS skill, unnest(skill_versions) AS version
            FROM {live("rollouts", where)} WHERE {trained})
        GROUP BY ALL ORDER BY first_step, skill, version""")


def _warnings(scope: Scope, read: Sequence[Row]) -> list[str]:
    is_distrusted = distrust_today(scope)
    doubtful = [row for row in read if is_distrusted and is_distrusted(row["judge"], row["step"])]
    return [
        f"{counted(one['verdicts'], 'verdict')} in these weights are from {one['judge']}, which is distrusted on "
        f"{spans(row['step'] for row in doubtful if row['judge'] == one['judge'])}."
        for one in _summed(doubtful, "judge")
    ]


def _lines(details: Details) -> list[str]:
    lines = []
    if details["path"]:
        gone = ", which is gone" if details["on_disk"] is False else ""
        lines.append(f"Saved in {details['path']}{gone}.")
    if details["weights_sha256"]:
        lines.append(f"Weights {details['weights_sha256']}.")
    judges = details["judges"]
    if details["batches"] and not judges:
        lines.append("No verdict reached these updates.")
    names = [f"{one['judge']} ({one['fingerprint']})" if one["fingerprint"] else one["judge"] for one in judges]
    lines += _listing("Judges", judges, names, "verdict")
    for title, kind, noun in (("Rubrics", "rubric", "verdict"), ("Skills shown", "skill", "rollout")):
        rows = details[f"{kind}s"]
        lines += _listing(title, rows, [f"{one[kind]} v{one['version']}" for one in rows], noun)
    return lines


def explain_checkpoint(scope: Scope, id_: str) -> Explanation | None:
    saved = _find(checkpoints(scope), id_)
    if saved is None:
        return None
    where = f"{scope.known} AND step <= {saved['step']:d}"
    batches = [{"step": row["step"], "rollouts": row["rollouts"]} for row in updates(scope, where)]
    read = read_by_updates(scope, where)
    details = {
        **saved,
        "batches": batches,
        "rollouts": sum(batch["rollouts"] for batch in batches),
        "verdicts": sum(row["verdicts"] for row in read),
        "judges": _summed(read, "judge", "fingerprint"),
        "rubrics": _summed(read, "rubric", "version"),
        "skills": _skills(scope, where),
    }
    held = f"the batches of {spans(batch['step'] for batch in batches)}" if batches else "no update"
    size = f"{counted(details['rollouts'], 'rollout')} and {counted(details['verdicts'], 'verdict')}"
    warnings = _warnings(scope, read)
    return Explanation(
        id=saved["id"],
        kind="checkpoint",
        run=scope.name,
        status="tainted" if warnings else "clean",
        decisions=[],
        warnings=warnings,
        simulated=scope.run["simulated"],
        details=details,
        headline=f"{saved['id']} holds {held}: {size}.",
        lines=_lines(details),
        next=command("history", steps=f"0-{saved['step']}"),
    )
