"""Builds the typed AST: preprocessing, removal of host code, builtin declarations and libclang."""
