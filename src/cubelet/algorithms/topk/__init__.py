"""The greatest or least few elements along an axis."""
