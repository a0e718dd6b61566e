"""From an event's fields to hashed sparse vectors."""
