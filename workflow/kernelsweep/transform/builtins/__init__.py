"""What the languages provide: one record for each builtin, and their types, constants and macros."""
