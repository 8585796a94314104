"""What it costs the host to size one training step of a Llama with a billion parameters.

python -m benchmarks.dry_run
"""

import math
import resource
import sys
import time

import numpy as np

import ttml
from ttml import device
from ttml.device.profiler.reports import summary
from ttml.models.llama import Llama, LlamaConfig

CONTEXT = 2048
TINYLLAMA = LlamaConfig(
    hidden_size=2048,
    intermediate_size=5632,
    num_hidden_layers=22,
    num_attention_heads=32,
    num_key_value_heads=4,
    vocab_size=32000,
    max_position_embeddings=CONTEXT,
)
MOST_SECONDS, MOST_MEGABYTES = 5, 500


def main() -> int:
    start = time.perf_counter()
    with device.dry_run(), device.profile() as profile:
        model = Llama(TINYLLAMA)
        optimizer = ttml.optimizers.create_optimizer({"type": "AdamW"}, model.parameters())
        ids, targets = (ttml.Tensor.from_numpy(np.zeros(s, np.uint32)) for s in ((1, 1, 1, CONTEXT), (1, CONTEXT)))
        ttml.ops.loss.cross_entropy_loss(model(ids), targets).backward()
        optimizer.step()
    seconds = time.perf_counter() - start
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    count = sum(math.prod(each.shape) for each in model.parameters().values())
    print(summary(profile))
    print(f"{count:,} parameters, sized in {seconds:.2f} s (target {MOST_SECONDS})", end=" ")
    print(f"and {megabytes:.0f} MB of host memory (target {MOST_MEGABYTES})")
    return int(seconds > MOST_SECONDS or megabytes > MOST_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
