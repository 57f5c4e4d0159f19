"""Other people's text, made safe to show."""


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot forge a line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
