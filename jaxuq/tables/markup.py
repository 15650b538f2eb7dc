"""Answers that a learning platform exported as HTML, as the text that the student saw."""

import html
import re

_BREAKS = "blockquote|br|div|h[1-6]|hr|li|ol|p|pre|table|tbody|td|th|thead|tr|ul"
_INLINE = "a|b|body|code|em|font|html|i|img|o:p|s|small|span|strike|strong|sub|sup|u"
# Editors and platforms add these too. Alone, they are likelier to be a student's own words.
_OTHERS = (
    "article|audio|caption|center|col|colgroup|del|figcaption|figure|head|iframe|ins|link|mark"
    "|meta|section|source|tfoot|track|video|wbr"
)
# Attributes need a value, so that "a<b and c>d" is no tag.
_ATTRIBUTE = r"""[\w:-]+\s*=\s*(?:"[^"<]*"|'[^'<]*'|[^\s"'<>]+)|controls|allowfullscreen"""
_ATTRIBUTES = rf"(?:\s+(?:{_ATTRIBUTE}))*+\s*/?"
_BREAK = re.compile(rf"</?(?:{_BREAKS}){_ATTRIBUTES}>", re.IGNORECASE)
_TAG = re.compile(rf"</?(?:{_INLINE}|{_OTHERS}){_ATTRIBUTES}>", re.IGNORECASE)
# What no browser shows. Each ends before the next opening, so that unclosed ones cost no time.
_UNSEEN = re.compile(
    rf"<!--(?:(?!<!--).)*?-->|<(script|style){_ATTRIBUTES}>(?:(?!<\1).)*?</\1>",
    re.IGNORECASE | re.DOTALL,
)
# What a student who only writes about a tag, or types vector<int>, is unlikely to leave.
_SIGN_OF_HTML = re.compile(
    rf"</(?:{_BREAKS}|{_INLINE})>|<(?:br|img){_ATTRIBUTES}>|^\s*<(?:p|div){_ATTRIBUTES}>"
    r"|&(?:nbsp|amp|lt|gt|quot|#\d+|#x[0-9a-f]+);",
    re.IGNORECASE,
)
_SPACES = str.maketrans("\xa0", " ", "\u200b\ufeff")


def without_markup(text: str) -> str:
    """The words of an answer in HTML. Any other text is returned as it is.

    >>> without_markup('<p dir="ltr">2 &lt; x<sup>2</sup><br></p>'), without_markup("a<b and c>d")
    ('2 < x^2', 'a<b and c>d')
    """
    if not _SIGN_OF_HTML.search(text):
        return text
    text = re.sub("<sup>", "^", _UNSEEN.sub("", text), flags=re.IGNORECASE)
    text = html.unescape(_TAG.sub("", _BREAK.sub("\n", text))).translate(_SPACES)
    return "\n".join(line.strip() for line in text.splitlines() if line.strip())
