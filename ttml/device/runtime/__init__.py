"""Launching: the settings in force, captures and dry runs."""
