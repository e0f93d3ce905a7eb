"""The exceptions that kernelsweep raises deliberately. Their messages are shown to the user."""

from collections.abc import Iterable
from difflib import get_close_matches


class KernelsweepError(Exception):
    """Shown as one message, with no traceback."""


class InputError(KernelsweepError):
    """A file or argument is invalid. The command exits with status 2."""


class StoppedError(KernelsweepError):
    """The run was interrupted, or failed in another thread or process."""


class VariantError(KernelsweepError):
    """One variant cannot be measured. It becomes a row with this `status`, and the sweep continues."""

    status = "crashed"
    transient = False


class UnsupportedError(VariantError):
    """The device, compiler or conversion lacks a feature that the variant requires."""

    status = "unsupported"


class CompileError(VariantError):
    status = "compile_error"


class CrashError(VariantError):
    status = "crashed"


class TimeLimitError(VariantError):
    status = "timeout"


class TransientError(VariantError):
    """A failure of the environment, such as a busy or lost device. The next run retries the variant."""

    transient = True


def suggest_name(name: str, choices: Iterable[str]) -> str:
    """Return a hint for the unknown `name`: the closest of `choices`, or else a list of all of them."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    if matches := get_close_matches(name.lower(), by_lowercase, n=1):
        return f"did you mean '{by_lowercase[matches[0]]}'?"
    return f"choose from {', '.join(by_lowercase.values())}" if by_lowercase else "there are none"
