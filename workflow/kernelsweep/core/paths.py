"""Path normalisation that agrees with the operating system about symbolic links."""

from pathlib import Path


def normalize_path(path: Path | str) -> Path:
    """Return an absolute path to the same file, without `..`.

    Only a symbolic link that precedes `..` is resolved, so every other link keeps its name.
    """
    root, *parts = Path(path).absolute().parts
    result = Path(root)
    for part in parts:
        if part == "..":
            result = (result.resolve() if result.is_symlink() else result).parent
        else:
            result /= part
    return result
