"""Where a model's files are."""

from pathlib import Path

from ...schemas.settings import ModelSettings


def model_source(settings: ModelSettings, folder: Path) -> str:
    """What `from_pretrained` is given: a local folder, relative to `folder`, or else a name on the Hugging Face hub."""
    local = folder / Path(settings.name).expanduser()
    return str(local) if local.is_dir() else settings.name
