"""Filling a store: finding the ELF files in whatever a team ships, and making each findable by its ids."""
