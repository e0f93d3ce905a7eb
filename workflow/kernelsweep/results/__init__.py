"""The results directory: row schema, Parquet files, manifest and study snapshot."""
