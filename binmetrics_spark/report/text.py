"""Users' text, made safe to show."""

import unicodedata

# Controls, invisible formatting such as a right-to-left override, lone surrogates and line separators.
_INVISIBLE = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
# Persian words and many emoji are spelt with these.
_JOINERS = "\u200c\u200d"


def visible(text: str) -> str:
    """The text on one line, with control characters, and so terminal escapes, spelt as in Python."""
    return text if text.isprintable() else "".join(map(_spelt, text))


def _spelt(character: str) -> str:
    if unicodedata.category(character) in _INVISIBLE and character not in _JOINERS:
        return character.encode("unicode_escape").decode()
    return character
