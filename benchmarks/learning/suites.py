"""The tasks that methods are compared on, and each method as settings over the task's config."""

from typing import NamedTuple


class Method(NamedTuple):
    """A recipe with its settings. `cost` is the most rollouts in a step, where that is above one batch."""

    settings: tuple[str, ...]
    cost: int | None = None
    is_scripted: bool = False  # Whether scripted.py writes for it.
    variant_of: str | None = None  # It also runs at that method's learning rate, so that only its own change differs.


class Suite(NamedTuple):
    """A task with a budget of rollouts, and the learning rates from which each method takes its best."""

    title: str
    config: str
    batch: int  # Rollouts in a plain step.
    budget: int
    rates: tuple[float, ...]
    methods: dict[str, Method]
    level: float | None = None  # The success to report the cost of reaching. By default, GRPO's final result.


RATES = (1e-3, 5e-4, 2e-3)  # The first wins a tie.

_SPARSE_JUDGE = "judges.checks.function=sparse:check"
_SPARSE_PAIRS = "sparse_pairs.toml"
_SPARSE_ARISE = ("recipe=arise", "lifecycle.every=3", f"reflector.catalogue={_SPARSE_PAIRS}", _SPARSE_JUDGE)
_HALF_GUIDED = ("guidance.guided_share=0.5", "lifecycle.retire_on_unguided=true")
_DAPO = ("recipe=dapo", "gate.max_rounds=3")
# A model this small ignores its system prompt.
_CONTEXT_LAST = "distil.context_in=last_message"
_DISTILLING = ("gate.warmup_steps=5", _CONTEXT_LAST)
_GATED = ("guidance=none", "gate=reward-gap", "gate.memory=skills", *_DISTILLING)
_LIBRARY = ("recipe=skill-library", "skills=library.toml", "guidance.warmup_steps=0")
_RISED = ("recipe=rised-inspired", "rubrics=vocabulary.toml", "judges.checks.function=vocabulary:check", _CONTEXT_LAST)

SPARSE = Suite(
    title="The sparse task",
    config="sparse.toml",
    batch=32,
    budget=1440,
    level=0.5,
    rates=RATES,
    methods={
        "arise": Method(_SPARSE_ARISE),
        "arise, no skills": Method((*_SPARSE_ARISE, "guidance=none"), variant_of="arise"),
        "arise, no sampler": Method((*_SPARSE_ARISE, "sampler=uniform"), variant_of="arise"),
        "arise, gate and distillation": Method((*_SPARSE_ARISE, *_GATED), cost=64, variant_of="arise"),
        "arise, skills to half a group": Method((*_SPARSE_ARISE, *_HALF_GUIDED), variant_of="arise"),
        "ruscarl": Method(("recipe=ruscarl", f"rubrics={_SPARSE_PAIRS}", _SPARSE_JUDGE)),
        "rised-inspired": Method(_RISED, cost=64),
        "skill-library": Method(_LIBRARY, cost=33),
        "grpo": Method(("recipe=grpo",)),
        "dapo": Method(_DAPO, cost=288),
        "vade": Method(("recipe=vade",)),
    },
)

_IFEVAL_JUDGE = "judges.checks.function=constraints:check"
_IFEVAL_PAIRS = "../../examples/ifeval/catalogue.toml"
_IFEVAL_ARISE = (
    "recipe=arise",
    "lifecycle.every=5",
    "lifecycle.retire_on_unguided=true",
    "lifecycle.min_applicable=16",
    f"reflector.catalogue={_IFEVAL_PAIRS}",
    "reflector.min_share=0.05",
    _IFEVAL_JUDGE,
)

IFEVAL = Suite(
    title="IFEval's prompts",
    config="ifeval.toml",
    batch=48,
    budget=1920,
    rates=RATES,
    methods={
        "arise": Method(_IFEVAL_ARISE),
        "arise, applicable skills": Method((*_IFEVAL_ARISE, "guidance.only_applicable=true"), variant_of="arise"),
        "grpo": Method(("recipe=grpo",)),
        # A control: ARISE has no KL term, which alone could put it ahead of GRPO.
        "grpo, no KL": Method(("recipe=grpo", "loss.kl=0"), variant_of="grpo"),
        "ruscarl": Method(("recipe=ruscarl", f"rubrics={_IFEVAL_PAIRS}", _IFEVAL_JUDGE)),
    },
)

_SCRIPT_JUDGE = "judges.checks.function=scripted:check"
_JUDGED = ("rubrics=first_rubric.toml", _SCRIPT_JUDGE)
_TEACHER = "teacher=HuggingFaceTB/SmolLM2-360M-Instruct"
_SELF_PLAY = (
    "recipe=arise-rl",
    "env.name=scripted:Directory",
    "lifecycle.generator_steps=1",
    "lifecycle.generator_batch=1",
    "lifecycle.max_tries=48",
    "reward.grounding=false",
    "reward.difficulty=false",
)

LOOKUP = Suite(
    title="The plain lookup task",
    config="lookup.toml",
    batch=32,
    budget=960,
    level=0.8,
    rates=RATES[:1],
    methods={
        "grpo": Method(("recipe=grpo",)),
        "dapo": Method(("recipe=dapo", "gate.oversample=1", "gate.max_rounds=2"), cost=64),
        "vade": Method(("recipe=vade",)),
        "rised-inspired": Method(_RISED, cost=64),
        "gkd": Method(("recipe=gkd", _TEACHER, *_DISTILLING)),
        "skill-library": Method(("recipe=skill-library", "guidance.warmup_steps=0"), cost=33, is_scripted=True),
        "rler": Method(("recipe=rler", _SCRIPT_JUDGE), is_scripted=True),
        "online-rubrics": Method(("recipe=online-rubrics", *_JUDGED), cost=64, is_scripted=True),
        "arise-rl": Method((*_SELF_PLAY, *_JUDGED, *_DISTILLING), cost=64, is_scripted=True),
        "opcd": Method(("recipe=opcd", _TEACHER, _SCRIPT_JUDGE, *_DISTILLING), is_scripted=True),
    },
)

SUITES = {"sparse": SPARSE, "ifeval": IFEVAL, "lookup": LOOKUP}
