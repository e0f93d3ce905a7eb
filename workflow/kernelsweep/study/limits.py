"""Input size limits, as documented in docs/studies.md."""

MAX_VARIANTS = 100_000
MAX_NUMBERS = 2**30
"""In one buffer."""
MAX_LAUNCHES = 10_000
"""In one run of a kernel, with repeats unrolled."""
MAX_ALL_LAUNCHES = 200_000
"""Summed over the distinct step lists of a kernel's axes."""
MAX_WORK_ITEMS = 2**40
MAX_EXPRESSION_LENGTH = 4000
MAX_INTEGER_BITS = 4096
MIN_EXPRESSION_NUMBERS = 2**27
"""An array expression may hold this many numbers at once, or eight times its largest buffer."""
