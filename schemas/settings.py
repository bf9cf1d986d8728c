"""A run's settings, as they are recorded: a recipe's parts, and how rollouts and updates are made."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from . import parts
from .parts import AboveZero, Amount, Positive, Share, Whole
from .secrets import refuse_secrets
from .values import BUILT_IN_JUDGE, VERIFIER_JUDGE, Frozen, JsonObject, Name, is_dict, is_person

DEFAULT_RECIPE = "arise"
MAX_ROLLOUTS_PER_STEP = 1_000_000
MAX_LAG = 64
_FOR_ALL_ENVS = ("max_turns", "timeout_s", "user")
OF_A_SERVED_MODEL = ("base_url", "api_key_env", "timeout_s", "retries", "rate_limit_wait_s", "extra_body")


def _server_address(url: str) -> str:
    """Validates a server's URL. No message repeats it, since it may hold a key."""
    try:
        split = urlsplit(url.strip())
        usable = split.scheme in ("http", "https") and split.hostname and split.port != 0 and url.strip().isprintable()
    except ValueError:
        usable = False
    if not usable or "@" in url or "?" in url:
        raise ValueError(
            "should be an address such as http://localhost:8000/v1, with no user, password or query. "
            "A key goes in the variable that api_key_env names"
        )
    return url.strip().rstrip("/")


def _server_addresses(urls: str | list[str]) -> str | list[str]:
    """Validates one server's URL, or a list of them."""
    if isinstance(urls, str):
        return _server_address(urls)
    addresses = [_server_address(url) for url in urls]
    if not addresses or len({address.removesuffix("/v1") for address in addresses}) < len(addresses):
        raise ValueError("should list at least one server, and each of them once")
    return addresses


def _judge_address(url: str) -> str:
    """Validates a judge's URL, which may have Azure's api-version: the one query that is known to hold no key."""
    address, has_query, query = url.strip().partition("?")
    if has_query and not re.fullmatch(r"api-version=[A-Za-z0-9.-]{1,30}", query):
        raise ValueError(
            "should have no query but Azure's ?api-version=VERSION. A key goes in the variable that api_key_env names"
        )
    return _server_address(address) + has_query + query


def _unset_if_none(value: Any) -> Any:
    """Reads "none" as None, since TOML has no null."""
    return None if isinstance(value, str) and value.lower() == "none" else value


def as_list(value: Any) -> Any:
    """Reads one text as a list of it."""
    return [value] if isinstance(value, str) else value


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("should be the name of an environment variable, such as JUDGE_KEY, and never the key itself")
    return name


Urls = Annotated[str | list[str], AfterValidator(_server_addresses)]
JudgeUrl = Annotated[str, AfterValidator(_judge_address)]
Variable = Annotated[str, AfterValidator(_variable_name)]
Seconds = Annotated[AboveZero, Field(le=1e6)]
SecondsOrZero = Annotated[Amount, Field(le=1e6)]
Retries = Annotated[Whole, Field(le=20)]


class RolloutSettings(Frozen):
    """How rollouts are generated. A step has `batch` tasks, and a `group` of rollouts for each.

    With a `lag`, so many later steps are sampled and judged before a step is trained.
    """

    engine: Literal["transformers", "vllm"] = "transformers"
    batch: Positive = 32
    group: Positive = 8
    lag: Annotated[Whole, Field(le=MAX_LAG)] = 0
    workers: bool = False
    worker_timeout_s: Annotated[Seconds, Field(ge=1)] = 60.0
    max_tokens: Positive = 1024
    max_turn_tokens: Positive | None = None
    temperature: AboveZero = 1.0
    top_p: Annotated[Share, Field(gt=0)] = 1.0
    concurrency: Positive = 64
    wait_s: SecondsOrZero = 0.25
    max_logprob_gap: AboveZero = 0.1
    base_url: Urls | None = None
    api_key_env: Variable | None = None
    timeout_s: Seconds = 3600.0
    options: JsonObject = Field(default_factory=dict)
    weights_dir: Name | None = None

    @property
    def servers(self) -> list[str]:
        """`base_url` as a list."""
        return [self.base_url] if isinstance(self.base_url, str) else self.base_url or []

    def plays_like(self, other: "RolloutSettings") -> bool:
        """Whether both give the same rollouts. Where the engine runs, and its timeouts, make no difference."""
        shaping = {"engine", "batch", "group", "max_tokens", "max_turn_tokens", "temperature", "top_p", "concurrency"}
        return self.model_dump(include=shaping) == other.model_dump(include=shaping)

    @model_validator(mode="after")
    def _fits_the_engine(self) -> Self:
        if self.engine == "vllm" and self.top_p < 1:
            raise ValueError(
                "rollout.top_p must be 1 with vLLM, whose log-probabilities would be those left after top-p"
            )
        if self.engine != "vllm" and self.base_url:
            raise ValueError('rollout.base_url names a vLLM server, so set rollout.engine = "vllm" too')
        if self.workers and not self.base_url:
            raise ValueError("rollout.workers sample from a vLLM server, so set rollout.base_url too")
        return self

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        if self.group < 2:
            raise ValueError("rollout.group must be 2 or more, since an advantage compares the rollouts of a group")
        if self.batch * self.group > MAX_ROLLOUTS_PER_STEP:
            raise ValueError(f"rollout.batch times rollout.group must be at most {MAX_ROLLOUTS_PER_STEP:,}")
        return self


class TrainSettings(Frozen):
    """The optimizer, the ranks and the checkpoints."""

    ranks: Annotated[Positive, Field(le=4096)] = 1
    zero: Annotated[Whole, Field(le=3)] = 2
    lr: Amount = 1e-6
    warmup_steps: Whole = 0
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    updates: parts.Few = 1
    beta1: Annotated[Share, Field(lt=1)] = 0.9
    beta2: Annotated[Share, Field(lt=1)] = 0.999
    weight_decay: Amount = 0.0
    max_grad_norm: Amount = 1.0
    micro_batch: Positive = 8
    micro_batch_tokens: Positive = 16_384
    gradient_checkpointing: bool | None = None
    offload: Literal["none", "optimizer", "all"] = "none"
    timeout_s: Seconds = 1800.0
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    checkpoint_every: Positive = 10
    checkpoint_dir: Name | None = None
    keep_checkpoints: Positive = 2
    max_empty_steps: Positive = 20

    @model_validator(mode="after")
    def _offloads_what_is_sharded(self) -> Self:
        if self.offload == "all" and self.zero < 3:
            raise ValueError('train.offload = "all" needs train.zero = 3: DeepSpeed offloads only sharded weights')
        if self.offload == "optimizer" and self.zero == 0:
            raise ValueError("train.offload needs a train.zero of 1 or more: DeepSpeed offloads only sharded state")
        return self


class EvalSettings(Frozen):
    every: Whole = 0
    samples: Positive = 4
    retention_tasks: Whole = 32


class ModelSettings(Frozen):
    """The policy: weights to load, or a model that is served as `name` at `base_url`."""

    name: Name
    revision: Name = "main"
    lora_rank: Whole = 0
    lora_alpha: AboveZero | None = None
    lora_layers: Positive | None = None
    lora_modules: list[Name] | None = None
    attention: Literal["eager", "sdpa", "flash_attention_2", "flash_attention_3"] | None = None
    chat_options: JsonObject = Field(default_factory=dict)

    base_url: JudgeUrl | None = None
    api_key_env: Variable | None = None
    timeout_s: Seconds = 600.0
    retries: Retries = 3
    rate_limit_wait_s: SecondsOrZero = 600.0
    extra_body: JsonObject = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        for name in () if self.base_url else OF_A_SERVED_MODEL:
            if getattr(self, name) != type(self).model_fields[name].get_default(call_default_factory=True):
                raise ValueError(f"model.{name} is for a served model, so set model.base_url too")
        for name in ("model", "messages", "tools", "stream", "n"):
            if name in self.extra_body:
                raise ValueError(f"model.extra_body cannot set {name!r}, on which the rollouts depend")
        return self


class UserSettings(Frozen):
    """A simulated user, played by this judge's model."""

    judge: Name


class EnvSettings(Frozen):
    name: Name = "qa"
    max_turns: Positive = 20
    timeout_s: Seconds = 300.0
    options: JsonObject = Field(default_factory=dict)
    user: Annotated[UserSettings | None, BeforeValidator(_unset_if_none)] = None

    @model_validator(mode="after")
    def _has_a_place_for_a_user(self) -> Self:
        if self.user and self.name == "agent":
            raise ValueError(
                "the environment 'agent' cannot have a simulated user, since your agent holds the conversation. "
                'Have it call one itself, and leave user out, or set user = "none"'
            )
        return self


class TeacherSettings(Frozen):
    name: Name
    revision: Name = "main"


class DistilSettings(Frozen):
    cap: AboveZero = 10.0
    context_in: Literal["system", "last_message"] = "system"


class JudgingSettings(Frozen):
    """What a model that judges is shown, and how it answers."""

    graded: bool = False
    show_reward: bool = True
    show_tool_results: bool = True
    show_thinking: bool = False
    show_guidance: bool = False
    cite: bool = False


class TaskFiles(Frozen):
    """Where a run's tasks are. `map` names the column that holds each field, and `encoding` is that of text files."""

    train: Name
    eval: Name | None = None
    map: dict[Name, Name] = Field(default_factory=dict)
    encoding: Name | None = None
    exclude: list[Name] = Field(default_factory=list)  # Harbor tasks' folders, by name.


class JudgeSettings(Frozen):
    """A judge: either a `function`, or a model behind a URL, to which the fields from `base_url` on apply."""

    function: Name | None = None
    timeout_s: Seconds | None = None
    max_error_rate: Share | None = None

    base_url: JudgeUrl | None = None
    model: Name | None = None
    api_key_env: Variable | None = None
    concurrency: Annotated[Positive, Field(le=1000)] = 16
    retries: Retries = 3
    rate_limit_wait_s: SecondsOrZero = 600.0
    temperature: Annotated[Amount | None, BeforeValidator(_unset_if_none)] = 0.0
    max_tokens: Annotated[Positive | None, BeforeValidator(_unset_if_none)] = 4096
    structured_output: Literal["auto", "json_schema", "json_object", "none"] = "auto"
    rubrics_per_call: Positive = 16
    max_transcript_chars: Annotated[Positive, Field(ge=200)] | None = None
    window_chars: Annotated[Positive, Field(ge=1000)] | None = None
    prompts: Name | None = None
    extra_body: JsonObject = Field(default_factory=dict)
    input_price: Amount | None = None  # Of a million tokens, as is the next.
    output_price: Amount | None = None

    @property
    def error_limit(self) -> float:
        """The share of a step's verdicts that may be errors before the run stops."""
        if self.max_error_rate is not None:
            return self.max_error_rate
        return 0.5 if self.base_url else 1.0

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if self.function is None and not (self.base_url and self.model):
            raise ValueError("a judge needs either function, or both base_url and model")
        for name, field in type(self).model_fields.items() if self.function else ():
            for_models = name not in ("function", "timeout_s", "max_error_rate")
            if for_models and getattr(self, name) != field.get_default(call_default_factory=True):
                raise ValueError(f"{name} is for a judge behind a URL, and this one is a function")
        if self.max_transcript_chars and self.window_chars:
            raise ValueError("max_transcript_chars shortens a long transcript and window_chars splits it; give one")
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("give both input_price and output_price, each for a million tokens")
        return self


class ReflectorSettings(Frozen):
    judge: Name | None = None
    catalogue: Name | None = None
    min_share: Share = 0.1


class TyperSettings(Frozen):
    judge: Name
    types: Name


Fault = Literal[
    "thin-evidence",
    "retired-under-guidance",
    "late-verdicts",
    "relapse",
    "reward-falls",
    "tracks-length",
    "always-agree",
    "never-applies",
    "judge-changed",
    "judge-errors",
    "broken-judge",
    "stops-applying",
    "collapse",
]


class SimulatorSettings(Frozen):
    tasks: Annotated[Positive, Field(le=1_000_000)] = 1728
    lr: Amount = 1.5
    judge_noise: Share = 0.02
    judge_errors: Share = 0.005
    faults: list[Fault] = Field(default_factory=lambda: [])


class Settings(Frozen):
    """All the settings of a run. docs/training.md and docs/recipes.md describe each."""

    recipe: Name
    steps: Positive = 150
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    sampler: parts.SamplerPart
    lifecycle: parts.LifecyclePart
    guidance: parts.GuidancePart
    gate: parts.GatePart
    reward: parts.RewardPart
    advantage: parts.AdvantagePart
    loss: parts.LossPart

    rollout: RolloutSettings = Field(default_factory=RolloutSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    eval: EvalSettings = Field(default_factory=EvalSettings)
    env: EnvSettings = Field(default_factory=EnvSettings)
    envs: dict[Name, EnvSettings] = Field(default_factory=dict)
    judging: JudgingSettings = Field(default_factory=JudgingSettings)
    distil: DistilSettings = Field(default_factory=DistilSettings)
    model: ModelSettings | None = None
    teacher: TeacherSettings | None = None
    tasks: TaskFiles | None = None
    rubrics: Name | None = None
    skills: Name | None = None
    judges: dict[Name, JudgeSettings] = Field(default_factory=dict)
    reflector: ReflectorSettings | None = None
    typer: TyperSettings | None = None
    simulator: SimulatorSettings | None = None
    report_to: Annotated[list[Literal["tensorboard", "wandb"]], BeforeValidator(as_list)] = Field(
        default_factory=lambda: []
    )

    @property
    def user_judges(self) -> dict[str, str]:
        """The judges that play users, by the setting that names each."""
        envs = {"env": self.env} | {f"envs.{key}": env for key, env in self.envs.items()}
        return {f"{where}.user.judge": env.user.judge for where, env in envs.items() if env.user}

    @model_validator(mode="before")
    @classmethod
    def _hold_no_secret(cls, values: Any) -> Any:
        refuse_secrets(values)
        return values

    @model_validator(mode="before")
    @classmethod
    def _fill_in_envs(cls, values: Any) -> Any:
        """Gives each of `envs` its key as its name, and the limits and the user of `env`, unless it has its own."""
        if not is_dict(values) or not is_dict(values.get("envs")):
            return values
        shared = values.get("env")
        given_to_all = {name: shared[name] for name in _FOR_ALL_ENVS if is_dict(shared) and name in shared}
        filled: dict[str, object] = {}
        for key, given in values["envs"].items():
            table = {"name": given} if isinstance(given, str) else given
            filled[key] = {"name": key, **given_to_all, **table} if is_dict(table) else table
        return {**values, "envs": filled}

    @model_validator(mode="after")
    def _has_one_server(self) -> Self:
        if self.model and self.model.base_url and self.rollout.base_url:
            raise ValueError(
                "give one of model.base_url, for a model that is only played, and rollout.base_url, for a vLLM server "
                "that is sent the weights"
            )
        return self

    @field_validator("judges")
    @classmethod
    def _judges_are_not_people(cls, judges: dict[str, JudgeSettings]) -> dict[str, JudgeSettings]:
        if any(map(is_person, judges)):
            raise ValueError("the names 'human' and 'human:NAME' are kept for people, whose verdicts override")
        for kept in {BUILT_IN_JUDGE, VERIFIER_JUDGE} & judges.keys():
            raise ValueError(f"the name {kept!r} is kept for the checks that need no judge")
        return judges
