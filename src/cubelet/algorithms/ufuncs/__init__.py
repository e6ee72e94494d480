"""Ufuncs, and the arithmetic of `DeviceArray`s, which is made of them."""
