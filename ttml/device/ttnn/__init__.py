"""ttnn's functions under its own names and arguments, thin over the device ops."""
