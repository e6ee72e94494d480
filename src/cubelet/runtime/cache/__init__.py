"""Compiled kernels, loaded in this process and kept on disk."""
