"""The execution of one variant: inputs, reference, validation and timing."""
