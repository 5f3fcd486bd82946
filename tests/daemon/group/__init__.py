"""Several daemons in one group."""
