"""One immutable, mappable file for each executable: its layout, its builder and its reader."""
