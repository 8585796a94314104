import os
import subprocess
import sys

import pytest

KILLED_WHILE_DRAWING = """
import os, tqdm, ttml
from ttml.trainers.callback import Progress

lock = tqdm.tqdm.get_lock()
if not os.fork():
    lock.acquire()
    os._exit(0)
os.wait()
Progress(0, 1, True).close()
ttml.checkpointing.save_checkpoint("saved", model_params=ttml.modules.LinearLayer(2, 2).parameters())
os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_that_dies_while_it_draws_a_bar_hangs_no_other(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_WHILE_DRAWING], cwd=tmp_path, check=True, timeout=60)
    assert (tmp_path / "saved").is_file()
