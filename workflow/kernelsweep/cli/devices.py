"""kernelsweep devices"""


def devices() -> None:
    """List every device and compile-only target, what each supports, and why one is missing."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from kernelsweep.api.devices import list_devices

    summaries, missing = list_devices()
    table = Table("in a study", "device", "compiler", "fp64", "fp16", "bf16", box=None)
    for column in table.columns:
        column.overflow = "fold"
    for summary in summaries:
        table.add_row(*map(Text, summary))
    Console().print(table)
    for selector, reason in missing.items():
        print(f"{selector}: {reason}")
