"""Runs tt-train scripts unchanged, and checks that a script keeps to what tt-train has."""

from ttml.runner.portability import Finding, strict
from ttml.runner.scripts import Outcome, run

__all__ = ["Finding", "Outcome", "run", "strict"]
