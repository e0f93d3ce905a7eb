"""`optimize`: chooses substitutes for a captured program, and validates them by running it."""
