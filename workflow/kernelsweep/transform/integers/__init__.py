"""The int24 and int16 passes, as text edits."""
