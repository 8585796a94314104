"""The folder that `ttml run` puts on the path of a program's child processes, for their `import ttnn`."""
