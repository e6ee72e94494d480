"""Stable sorting, and searching in what is sorted."""
