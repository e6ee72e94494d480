"""How each kind of host value becomes a kernel's argument."""
