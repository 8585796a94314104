"""The cards: their memory, the programs that they run, and what those cost."""
