"""Bytes in and out: Kafka, files and mail. Knows nothing of models."""
