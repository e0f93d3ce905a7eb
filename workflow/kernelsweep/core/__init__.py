"""Types and utilities that every layer shares. Nothing here accesses a device or a compiler."""
