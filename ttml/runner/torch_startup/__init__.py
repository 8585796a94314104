"""The folder that `ttml run --torch` puts on the path of a program's child processes, for their `import torch`."""
