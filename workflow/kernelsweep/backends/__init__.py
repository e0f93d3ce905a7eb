"""Devices: discovery, memory, launch and clock. Driver bindings are imported only in child processes."""
