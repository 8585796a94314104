"""The simulated card's limits, and the host's throughput."""

import time
from collections import deque
from typing import Any

from ttml.device.card import cards
from ttml.device.mesh import handle

TFLOPS_OF_A_CORE = {cards.Arch.WORMHOLE_B0: 1.0, cards.Arch.BLACKHOLE: 1.35}  # tt-train's round figures for HiFi4


def get_device_peak_tflops_bf16() -> float:
    card = cards.current()
    return card.cores * TFLOPS_OF_A_CORE[card.arch]


def get_available_device_memory_in_bytes() -> int:
    """The DRAM that tensors may use, in use or not, over all the open chips."""
    view = handle.get_memory_view()
    return view.total_bytes_per_bank * view.num_banks * handle.get_device().get_num_devices()


class PerformanceMeter:
    """Throughput over the last `window_size` steps. Call `step` once after each optimizer step.

    `cfg` needs `batch_size`, `gradient_accumulation_steps` and `seq_len`.
    """

    def __init__(self, cfg: Any, window_size: int = 10) -> None:
        self.cfg = cfg
        self._times: deque[float] = deque(maxlen=window_size + 1)

    def step(self) -> None:
        self._times.append(time.perf_counter())

    def get_metrics(self) -> tuple[float, float]:
        """Samples and tokens a second; zeros until there are two steps to time between."""
        if len(self._times) < 2:
            return 0.0, 0.0
        steps_a_second = (len(self._times) - 1) / (self._times[-1] - self._times[0])
        samples = steps_a_second * self.cfg.batch_size * self.cfg.gradient_accumulation_steps
        return samples, samples * self.cfg.seq_len
