"""Events, labels and verdicts: their shapes, and how they are read from rows."""
