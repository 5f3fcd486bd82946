"""Reading items out: their posteriors and labels, the queue, and what is due for publishing."""
