"""NumPy's algorithms, written once in the kernel language for every device."""
