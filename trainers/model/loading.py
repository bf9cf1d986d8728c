"""Loading a model onto this machine's device, whole or with LoRA."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled

from ...schemas.errors import BadInput, DamagedLedger, describe
from ...schemas.settings import ModelSettings
from .source import model_source

BASE_FINGERPRINT = "base-fingerprint.txt"
NamedWeights = Iterable[tuple[str, torch.Tensor]]


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    checks = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return any(getattr(torch.cpu, check, lambda: False)() for check in checks)


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    """The dtype for `train.precision`. Emulated bf16 is far slower than fp32, and a CPU gets bf16 only if asked."""
    if precision == "bf16" and not has_native_bf16(device):
        raise BadInput(f"train.precision: this {device.type} device has no native bf16. Use 'auto' or 'fp32'.")
    wanted = precision == "bf16" or (precision == "auto" and device.type == "cuda" and has_native_bf16(device))
    return torch.bfloat16 if wanted else torch.float32


@contextmanager
def _reporting_a_bad_name(settings: ModelSettings, setting: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise BadInput(
            f"{setting}.name: {settings.name!r} cannot be loaded, as a folder or from the hub. {cause}"
        ) from None


def require_loadable(settings: ModelSettings, folder: Path, setting: str = "model") -> None:
    """Checks, without reading any weights, that the model is there and can use the attention that is asked for."""
    with _reporting_a_bad_name(settings, setting):
        source = model_source(settings, folder)
        config = transformers.AutoConfig.from_pretrained(source, revision=settings.revision, trust_remote_code=False)
    if settings.attention is None:
        return
    try:
        with torch.device("meta"):
            transformers.AutoModelForCausalLM.from_config(config, attn_implementation=settings.attention)
    except (ImportError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise BadInput(f"{setting}.attention: {settings.attention!r} cannot be used here. {cause}") from None


def load_model(
    settings: ModelSettings, folder: Path, dtype: torch.dtype | str, seed: int, setting: str = "model"
) -> tuple[Any, Any]:
    """Loads the model, with a new LoRA adapter if the settings ask for one, and its tokenizer."""
    if dtype == torch.float32 and (settings.attention or "").startswith("flash"):
        raise BadInput(f"{setting}.attention: {settings.attention!r} needs bf16, and train.precision gives fp32 here.")
    if settings.attention:
        require_loadable(settings, folder, setting)
    source = model_source(settings, folder)
    options: dict[str, Any] = {"revision": settings.revision, "trust_remote_code": False}
    torch.manual_seed(seed)
    transformers.logging.disable_progress_bar()
    with _reporting_a_bad_name(settings, setting):
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
        model = transformers.AutoModelForCausalLM.from_pretrained(
            source, dtype=dtype, attn_implementation=settings.attention, **options
        )
    if is_deepspeed_zero3_enabled():  # Sharded loading draws random numbers, which would change a new adapter.
        torch.manual_seed(seed)
    # Dropout stays off, or the trainer's probabilities would differ from those that the rollouts were sampled with.
    return (_with_lora(model, settings) if settings.lora_rank else model).eval(), tokenizer


def load_trained(
    settings: ModelSettings, folder: Path, dtype: torch.dtype, checkpoint: Path, weights_sha256: str | None
) -> tuple[Any, Any]:
    """As `load_model`, with a checkpoint's weights. They are checked as they were saved, whatever `dtype` is."""
    whole = ModelSettings(name=str(checkpoint), attention=settings.attention)
    base = load_model(settings.model_copy(update={"lora_rank": 0}), folder, dtype, 0) if settings.lora_rank else None
    try:
        if base:
            require_same_base(checkpoint, fingerprint(base[0].named_parameters()))
            model, tokenizer = base
            model = PeftModel.from_pretrained(model, checkpoint, local_files_only=True).eval()
        else:
            model, tokenizer = load_model(whole, folder, "auto", 0)
    except Exception as error:
        if not checkpoint.is_dir():
            raise BadInput(f"The run has just replaced its checkpoint {checkpoint.name}. Start again.") from None
        if isinstance(error, BadInput) and (base or str(error).startswith("model.attention")):
            raise
        raise DamagedLedger(f"The checkpoint {checkpoint} cannot be loaded. {describe(error)}") from error
    trained = sorted((name, weight) for name, weight in model.named_parameters() if not base or "lora_" in name)
    if weights_digest(trained) != weights_sha256:
        raise DamagedLedger(f"The checkpoint {checkpoint} does not hold the weights that the ledger recorded for it.")
    return (model, tokenizer) if base or model.dtype == dtype else load_model(whole, folder, dtype, 0)


def save_model(model: Any, folder: Path, state: dict[str, Any] | None = None) -> None:
    """Saves the whole model, or its adapter alone."""
    options: dict[str, Any] = {"save_embedding_layers": False} if isinstance(model, PeftModel) else {}
    model.save_pretrained(str(folder), state_dict=state, **options)


def weights_digest(weights: NamedWeights) -> str:
    digest = sha256()
    for name, weight in weights:
        digest.update(name.encode() + weight.detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()


def context_tokens(model: Any) -> int:
    return getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2**31


def _with_lora(model: Any, settings: ModelSettings) -> Any:
    layers = model.config.get_text_config().num_hidden_layers
    first_layer = max(0, layers - (settings.lora_layers or layers))
    head = model.get_output_embeddings()
    linear = [
        (name, name.split("."))
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear | transformers.pytorch_utils.Conv1D) and module is not head
    ]
    kinds = sorted({parts[-1] for _, parts in linear})
    unknown = set(settings.lora_modules or ()) - set(kinds)
    if unknown:
        raise BadInput(f"model.lora_modules: the model has no {', '.join(sorted(unknown))}. It has {', '.join(kinds)}.")
    targets = [
        name
        for name, parts in linear
        if parts[-1] in (settings.lora_modules or kinds) and int(next(filter(str.isdigit, parts), 0)) >= first_layer
    ]
    alpha: Any = settings.lora_alpha or 2 * settings.lora_rank
    config = LoraConfig(r=settings.lora_rank, lora_alpha=alpha, target_modules=targets, task_type="CAUSAL_LM")
    return get_peft_model(model, config)


def fingerprint(weights: NamedWeights) -> str:
    """Tells one model's weights from another's by a sample of each tensor, since hashing all can take minutes."""
    digest = sha256()
    for name, weight in weights:
        if "lora_" not in name:
            flat = weight.detach().flatten()
            digest.update(flat[:: max(1, len(flat) // 1024)].bfloat16().float().cpu().numpy().tobytes())
    return digest.hexdigest()


def require_same_base(checkpoint: Path, base: str) -> None:
    if (checkpoint / BASE_FINGERPRINT).read_text("ascii") != base:
        raise BadInput(
            "model.name now holds other weights than those that this run started from. Put those back, set "
            "model.revision to their commit on the hub, or start a new run with --run."
        )
