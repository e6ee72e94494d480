"""Reverse mode as a transform of the IR. Start at `programs.py`, which lists the steps."""
