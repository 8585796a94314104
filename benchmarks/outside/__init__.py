"""Reruns other people's programs, unchanged, from a folder of clones."""
