"""Each workload's model in each framework. Parameters have ttml's names everywhere, so weights carry over by name."""

from benchmarks.models import lstm, moe, resnet

FUNCTIONAL = {"resnet": resnet, "lstm": lstm, "moe": moe}
"""The modules that have `parameter_shapes` and `logits`, written in `functional.Spelling`."""
