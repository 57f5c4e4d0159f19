"""Symbols from the debug packages of apt and rpm repositories."""
