"""Daemons that start from a folder that something else wrote."""
