"""The product and its peers in turn on the same inputs: `python -m benchmarks.speed DATA`."""
