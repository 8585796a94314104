"""From a NumPy function over a block of rows to a job that any engine can run."""
