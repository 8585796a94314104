"""Device ops, a file for each family. An op checks, plans and launches, with its kernel beside it."""
