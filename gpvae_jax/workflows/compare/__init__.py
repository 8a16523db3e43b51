"""`compare`: a grid of runs, and its reports."""
