"""All code that calls Snakemake or is called by its rules."""
