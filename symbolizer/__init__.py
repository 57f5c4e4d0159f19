"""Addresses to frames."""
