"""Measurements of the product beside its peers. See docs/benchmarks.md."""
