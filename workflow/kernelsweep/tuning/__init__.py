"""The search for the fastest variant of a kernel within an error budget."""
