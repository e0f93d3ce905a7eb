"""Generate an initial kernel.yaml from a source's signatures and buffer accesses."""
