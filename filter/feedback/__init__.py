"""The ledger of scored events, and which label counts when."""
