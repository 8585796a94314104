"""Each workload's model in each framework. Parameters have ttml's names everywhere, so weights carry over by name."""
