"""The text that describes a capture."""

from kernelsweep.application.captured import Capture


def format_capture(capture: Capture) -> str:
    """Return a table of each kernel's share of device time and its directories, followed by the notes."""
    notes = [f"Note: {note}" for note in capture.notes]
    if not capture.kernels:
        return "\n".join(["The program launched no OpenCL kernel.", *notes])
    total_s = sum(kernel.device_time_s for kernel in capture.kernels)
    name_width = max(len("kernel"), *(len(kernel.name) for kernel in capture.kernels))
    lines = [f"{'kernel':{name_width}}  {'launches':>9}  {'device ms':>10}  {'share':>6}  directories"]
    for kernel in capture.kernels:
        outcome = ", ".join(path.name for path in kernel.directories) or f"not captured: {kernel.skip_reason}"
        lines.append(
            f"{kernel.name:{name_width}}  {kernel.launch_count:9,}  {kernel.device_time_s * 1e3:10,.3f}  "
            f"{kernel.device_time_s / (total_s or 1):6.1%}  {outcome}"
        )
    if capture.sequences:
        lines.append(f"Sequences of launches: {', '.join(path.name for path in capture.sequences)}")
    captured = [kernel for kernel in capture.kernels if kernel.directories]
    lines.append(
        f"Captured {len(captured)} of {len(capture.kernels)} kernels on {capture.device_name}, with "
        f"{sum(kernel.device_time_s for kernel in captured) / (total_s or 1):.1%} of the device time."
    )
    return "\n".join([*lines, *notes])
