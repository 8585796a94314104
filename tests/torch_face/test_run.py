"""`ttml run --torch`: who gets which torch."""

import os
import subprocess
import sys

SCRIPT = """
import multiprocessing, sys
import torch.nn.functional as F
from torch.utils.data import DataLoader
import torch, library, mine

def report():
    print("child", torch.__name__, library.torch.__name__, sys.customized, flush=True)

if __name__ == "__main__":
    print(torch.__name__, F.__name__, mine.nn.__name__, library.torch.__name__, flush=True)
    child = multiprocessing.get_context("spawn").Process(target=report)
    child.start()
    child.join()
    print([each.tolist() for each in DataLoader(mine.Squares(), 2, num_workers=1, multiprocessing_context="spawn")])
    from torch.nn import LazyLinear
"""
MINE = """
import torch
from torch import nn

class Squares(torch.utils.data.Dataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return torch.tensor(index**2)
"""


def test_the_users_files_and_workers_get_ttml_and_libraries_keep_their_torch(tmp_path):
    installed = tmp_path / "site-packages"
    installed.mkdir()
    (installed / "torch.py").write_text("manual_seed = set_num_threads = int")
    (installed / "library.py").write_text("import torch")
    (installed / "sitecustomize.py").write_text("import sys; sys.customized = True")
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "mine.py").write_text(MINE)
    path = os.pathsep.join(filter(None, [str(installed), os.environ.get("PYTHONPATH")]))
    result = subprocess.run(
        [sys.executable, "-m", "ttml", "run", "--torch", tmp_path / "script.py"],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.stdout.splitlines() == [
        "ttml.torch ttml.torch.nn.functional ttml.torch.nn torch",
        "child ttml.torch torch True",
        "[[0, 1], [4]]",
    ], result.stderr
    assert result.returncode == 1 and "ttml has no torch.nn.LazyLinear" in result.stderr
