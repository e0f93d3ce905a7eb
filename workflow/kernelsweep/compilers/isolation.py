"""Keep a compiler from reading headers that the variant's id does not cover.

`Sources.flatten` inlines every header that was hashed. A remaining `#include` must name a toolkit's header,
but NVRTC, clang and the OpenCL runtimes would also search the current directory.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from tempfile import TemporaryDirectory

_ESCAPING_INCLUDE = re.compile(
    r"""(?:\#[ \t]*(?:include|import|embed)|\b__has_include[ \t]*\()[ \t]*["<](?:/|[^">\n]*\.\./)[^">\n]*"""
)
"""A header name that could leave the directories on the search path."""
_SEARCH_PATH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_process_state_lock = threading.RLock()


@contextmanager
def isolate_compiler(text: str) -> Iterator[str]:
    """Yield the text to compile. The block runs in an empty directory, without `CPATH` and its variants."""
    with _process_state_lock, TemporaryDirectory(prefix="kernelsweep-") as directory, chdir(directory):
        removed = {name: os.environ.pop(name) for name in _SEARCH_PATH_VARIABLES if name in os.environ}
        try:
            # The suffix makes the lookup fail, and only if the preprocessor reaches the directive.
            yield _ESCAPING_INCLUDE.sub(r"\g<0> (not in the source or include directories)", text)
        finally:
            os.environ.update(removed)
