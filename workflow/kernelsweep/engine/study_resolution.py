"""Resolves a command's arguments to a study and an output directory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelsweep.core.files import SHIPPED_DIRECTORY
from kernelsweep.results.snapshot import load_snapshot
from kernelsweep.study.loader import Study, load_study

DEFAULT_STUDY = Path("config/config.yaml")
StudySource = Path | str | Mapping[str, Any] | Study | None


def resolve_study(source: StudySource, overrides: Mapping[str, Any] | None = None) -> Study:
    """Load `source` and replace its top-level keys by `overrides`.

    None selects `DEFAULT_STUDY`, the user's or else the shipped one. A results directory selects its copy.
    """
    if source is None:
        source = DEFAULT_STUDY if DEFAULT_STUDY.is_file() else SHIPPED_DIRECTORY / DEFAULT_STUDY
    if isinstance(source, Path | str) and (Path(source) / "results.parquet").is_file():
        source = load_snapshot(Path(source))
    study = source if isinstance(source, Study) else load_study(source)
    return load_study({**study.to_mapping(), **overrides}) if overrides else study


def resolve_output_directory(study: Study, out: Path | str | None) -> Path:
    return Path(out) if out else Path("results", study.name)
