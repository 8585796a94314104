"""Reading data, and cutting it into batches."""
