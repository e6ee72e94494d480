"""Reductions: their operations, schedules and kernels."""
