"""Bytes into named columns of text, with a module for each format."""
