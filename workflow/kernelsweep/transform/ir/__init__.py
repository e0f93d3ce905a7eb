"""The lowered, typed form of a kernel, for passes that regenerate its body.

`lowering.lower_kernel` is the entry point, `nodes` defines the IR, and `verifier` checks its invariants.
"""
