"""The integer types that the int24 and int16 passes can name in a cast or a declaration."""

from kernelsweep.core.dtypes import INTEGER_TYPES

INTEGER_TYPE_NAMES = {
    "opencl": {name: dtype.opencl.scalar for name, dtype in INTEGER_TYPES.items() if dtype.size >= 2},
    # No 64-bit types: the AST does not distinguish long from long long.
    "cuda": {
        name: dtype.cuda.scalar.removesuffix(" int")
        for name, dtype in INTEGER_TYPES.items()
        if dtype.size in (2, 4)
    },
}
