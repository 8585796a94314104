"""The arithmetic of the card's matrix engine, as kernels that every engine runs.

The rules follow tt-isa-documentation (SrcASrcB.md, MVMUL.md) and were checked against ttnn on ttsim, not on silicon.
"""
