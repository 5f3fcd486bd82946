"""What every other part has in common."""
