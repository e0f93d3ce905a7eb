"""Schedules variants: the compile pool, the device executors and the result writer."""
