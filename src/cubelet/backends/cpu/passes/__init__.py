"""The passes and analyses that only the CPU compiler uses."""
