"""Reading workers out: their statistics, verdicts and reports."""
