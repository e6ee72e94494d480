"""`cb.matmul`: `problem.py` checks a call, and `schedule.py` picks among `kernels.py`."""
