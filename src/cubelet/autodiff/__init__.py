"""Reverse-mode gradients: a tape of launches on the host, and a transform of each kernel's IR."""
