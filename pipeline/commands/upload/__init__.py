"""`upload`: finds the ELF files in whatever a team ships, and makes each findable in a store by its ids."""
