"""Ways to hide a text from a filter, as a spammer would apply them."""

import re
import string


def _alphabet(upper, lower, digits=0x30):
    spans = (
        (string.ascii_uppercase, upper),
        (string.ascii_lowercase, lower),
        (string.digits, digits),
    )
    return {ord(plain): start + n for plains, start in spans for n, plain in enumerate(plains)}


_WIDE = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
_BOLD = _alphabet(0x1D400, 0x1D41A, 0x1D7CE)
_CIRCLED = _alphabet(0x24B6, 0x24D0)
_SMALL_CAPITALS = str.maketrans(string.ascii_letters, "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡxʏᴢ" * 2)
_CYRILLIC = str.maketrans("aceijopsxyABCEHKMOPTX", "асеіјорѕхуАВСЕНКМОРТХ")
_GREEK = str.maketrans("ovaABEHIKMNOPTXYZ", "οναΑΒΕΗΙΚΜΝΟΡΤΧΥΖ")


def _within_words(gap, pattern=r"\w+"):
    return lambda text: re.sub(pattern, lambda word: gap.join(word[0]), text)


DISGUISES = {
    "full-width": lambda text: text.translate(_WIDE),
    "bold": lambda text: text.translate(_BOLD),
    "circled": lambda text: text.translate(_CIRCLED),
    "small capitals": lambda text: text.translate(_SMALL_CAPITALS),
    "Cyrillic look-alikes": lambda text: text.translate(_CYRILLIC),
    "Greek look-alikes": lambda text: text.translate(_GREEK),
    "invisible": _within_words("\u200b"),
    "spaced, words kept apart": " ".join,
    "spaced, words run together": _within_words(" "),
    "spaced, long words only": _within_words(" ", r"[A-Za-z]{4,}"),
    "dotted": _within_words(".", r"[A-Za-z]{4,}"),
}
