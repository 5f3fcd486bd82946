"""The engine's part of the estimates: sums by group, and the draw of the random sample. `stats/` does the rest."""
