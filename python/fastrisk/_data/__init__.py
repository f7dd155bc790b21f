"""Reads users' data, from arrays to Parquet files, and binds it for the engine."""
