"""Launches recorded once, and repeated under guards."""
