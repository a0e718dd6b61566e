"""A real-time spam and fraud filter that learns from late labels."""
