import os
import subprocess
import sys


def run_script(text, **variables):
    """Run Python in a new process on the llvm engine."""
    environment = {**os.environ, "TTML_ENGINE": "llvm", "PYTHONPATH": os.pathsep.join(sys.path), **variables}
    return subprocess.run([sys.executable, "-c", text], env=environment, capture_output=True, text=True, timeout=300)
