"""Source to binary and listing. Nothing here needs a device."""
