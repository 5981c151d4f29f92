"""Prepared datasets, batch sampling and the per-round label store."""
