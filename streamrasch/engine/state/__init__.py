"""What an engine remembers, and how that is saved. Start with `parts.py`."""
