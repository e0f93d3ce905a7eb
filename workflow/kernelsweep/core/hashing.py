"""Content hashes that are the same in every process and on every machine."""

import hashlib
import json


def compute_hash(*parts: object) -> str:
    """Return a hash of `parts` (bytes and JSON-like values) as 16 hexadecimal digits."""
    text = json.dumps(parts, sort_keys=True, default=lambda raw: hashlib.sha256(raw).hexdigest())
    return hashlib.sha256(text.encode()).hexdigest()[:16]
