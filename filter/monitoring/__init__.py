"""How well the filter is doing."""
