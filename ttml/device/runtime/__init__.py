"""Launching: the device's state, captures and traces, updates in place, and dry runs."""
