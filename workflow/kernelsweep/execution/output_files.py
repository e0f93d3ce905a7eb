"""Save a variant's outputs as .npy files, for `save_outputs: true`."""

from pathlib import Path

import numpy as np

from kernelsweep.core.files import replace_atomically
from kernelsweep.execution.inputs import is_ml_dtype
from kernelsweep.execution.validation import CheckedRun


def save_outputs(run: CheckedRun, directory: Path) -> list[str]:
    """Write the checked buffers to `directory`. Return their paths relative to the results directory."""
    paths = {name: directory / f"{name}.npy" for name in run.references}
    for name, path in paths.items():
        slot = run.loaded.program.buffer_slots[name]
        array = run.loaded.store.download_array(run.loaded.buffers[name].array, slot.argument.shape)
        # A .npy file cannot name a type of ml_dtypes, and float32 holds each exactly.
        types = ["float32" if is_ml_dtype(field.scalar) else field.scalar for field in slot.layout.fields]
        if array.dtype.names:
            members = zip(array.dtype.names, types, strict=True)
            dtype = np.dtype([(member, scalar, array.dtype[member].shape) for member, scalar in members])
        else:
            dtype = np.dtype(types[0])
        with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.save(file, np.asarray(array).astype(dtype))
    return [str(path.relative_to(directory.parents[1])) for path in paths.values()]
