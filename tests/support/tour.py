"""Every command that prints JSON, as lines to run in order."""

import shlex

from .servers import Response, serving

_WHY = "--reason 'To try it.' --by tester"
_MAKING = "simulate --steps 4 --batch 4 --group 4 --tasks 12 --set lifecycle.every=2 --set lifecycle.max_added=2"
WITHOUT_A_MODEL = (
    _MAKING,
    "tasks tasks.csv --map rubrics=checks --encoding utf-8",
    f"rubric add kind --criterion 'Is kind.' {_WHY}",
    f"skill add kind --text 'Be kind.' {_WHY}",
    f"skill revise kind --text 'Be very kind.' {_WHY}",
    f"skill activate kind {_WHY}",
    f"rubric revise kind --criterion 'Is very kind.' {_WHY}",
    f"skill hide kind {_WHY}",
    f"rubric retire kind {_WHY}",
    f"rubric reinstate kind {_WHY}",
    "rubric export pool.toml",
    f"rubric load more.toml {_WHY}",
    "skill export skills",
    "rejudge second.toml --judge second",
    f"verdict set 3-0000-0 checks-output fail {_WHY}",
    "rubric try checks-output second.toml --criterion 'Checks it twice.'",
    f"judge distrust simulated --steps 3-4 {_WHY}",
    f"rubric reinstate-distrusted {_WHY}",
    f"judge trust simulated --steps 3-4 {_WHY}",
    *("run tag simulated baseline", "run archive simulated", "run restore simulated"),
    *("runs", "stats", "stats --by step", "rubrics", "skills", "priorities", "rollouts", "show 3-0000-0", "history"),
    *("why checks-output", "why kind/skill", "why task-0000", "why 3-0000-0", "why 3-0000"),
    *("what-if --set lifecycle.retire_at=0.3 --set lifecycle.activate_at=0.1", "audit", "diff 1-2 3-4"),
    *("agreement simulated second", "agreement simulated second --by rubric", "replay"),
    *("calibrate", "calibrate checks-output --judge second --sample 4 --to labels.csv"),
    "stats --by tag",
    "sql 'SELECT count(*) AS n FROM events'",
    "export labels.jsonl --as kto",
    "discover second.toml --set reflector.catalogue=new.toml --to found.toml --limit 4",
    "grade second.toml --rubrics found.toml --limit 2",
    "export verdicts.csv",
    "import verdicts.csv",
    "copy backup --redact kind",
    "simulate --recipe arise-rl --run gated --steps 1 --batch 2 --tasks 12",
    "what-if --run gated --set gate.warmup_steps=0",
    "verify",
)
# The run has finished by then, so no server is called.
_WORKERS = "--set steps=2 --set rollout.workers=true --set rollout.engine=vllm --set rollout.base_url=SERVER"
WITH_A_MODEL = (
    "train config.toml --set steps=2",
    "evaluate config.toml",
    f"train config.toml {_WORKERS}",
    f"worker config.toml {_WORKERS}",
    "collect config.toml --run fixed --set steps=1",
    "retrain config.toml --to again",
)
_FILES = {
    "tasks.csv": 'prompt,checks,solution\nSay hello.,"{""criterion"": ""Greets."", ""tags"": [""tone""]}",Hello.',
    "more.toml": '[[rubrics]]\nid = "brief"\ncriterion = "Is brief."',
    "new.toml": '[[rubrics]]\ncriterion = "Is calm."',
    "second.toml": 'run = "simulated"\njudges.second.function = "strict_judge:check"',
    "strict_judge.py": "def check(rollout):\n    return rollout.id.endswith('0')",
}


def tour(cli, lines, here, *flags):
    """What each line printed. `here` is the working folder."""
    for name, text in _FILES.items():
        (here / name).write_text(text)
    printed = {}
    with serving(lambda request: Response(404)) as url:
        for line in lines:
            result = cli(*shlex.split(line.replace("SERVER", url)), *flags, "--json")
            assert result.status == 0, (line, result.err)
            printed[line] = result.json
    return printed
