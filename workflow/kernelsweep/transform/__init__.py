"""The source-to-source compiler: parsing, type assignment, rewriting and packing."""
