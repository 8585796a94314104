"""Python imports this as it starts. It redirects `import torch`, and then runs the `sitecustomize` that it hides."""

import importlib.machinery
import os
import runpy
import sys

if __name__ == "sitecustomize":
    here = os.path.dirname(__file__)
    # By its path, since importing ttml would slow the start of every child process.
    runpy.run_path(os.path.join(here, os.pardir, "torch_redirect.py"))["install"]()
    hidden = importlib.machinery.PathFinder.find_spec(__name__, [each for each in sys.path if each != here])
    if hidden and hidden.origin:
        runpy.run_path(hidden.origin, run_name=__name__)
