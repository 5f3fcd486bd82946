"""All that changes the state: events, fitting, freezing, and counts from elsewhere."""
