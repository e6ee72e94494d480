"""The public reductions and scans: their signatures and docstrings. `calls.py` runs them."""
