import os
import subprocess
import sys

import pytest

FORKING = """
import os, ttml
{seeding}
child = os.fork()
drawn = ttml.randn(4).tolist(), ttml.randperm(20).tolist(), ttml.init.normal()((4,)).tolist()
os.write(1, ("|".join(map(str, drawn)) + "\\n").encode())
os.waitpid(child, 0) if child else os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(("seeding", "runs", "distinct"), [("", 2, 4), ("ttml.manual_seed(1)", 1, 1)])
def test_only_a_seed_makes_processes_draw_alike(engine, seeding, runs, distinct):
    command = [sys.executable, "-c", FORKING.format(seeding=seeding)]
    environment = os.environ | {"TTML_ENGINE": engine}
    printed = "".join(subprocess.check_output(command, env=environment, text=True, timeout=60) for _ in range(runs))
    draws = zip(*(line.split("|") for line in printed.splitlines()), strict=True)
    assert [len(set(each)) for each in draws] == [distinct] * 3
