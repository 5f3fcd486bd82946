"""Where a table's ratings are: in rows, in cells, or as counts."""
