"""Reductions into one row for each label, and the positions of what is not zero."""
