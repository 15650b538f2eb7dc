"""Answers that a learning platform exported as HTML, as the text that the student saw."""

import html
import re

_BREAKS = "blockquote|br|div|h[1-6]|hr|li|ol|p|pre|table|tbody|td|th|thead|tr|ul"
_INLINE = "a|b|body|code|em|font|html|i|img|o:p|s|small|span|strike|strong|sub|sup|u"
# Attributes need a value, so that "a<b and c>d" is no tag.
_ATTRIBUTES = r"""(?:\s+[\w:-]+\s*=\s*(?:"[^"<]*"|'[^'<]*'|[^\s"'<>]+))*+\s*/?"""
_BREAK = re.compile(rf"</?(?:{_BREAKS}){_ATTRIBUTES}>", re.IGNORECASE)
_TAG = re.compile(rf"</?(?:{_INLINE}){_ATTRIBUTES}>|<!--[^<]*-->", re.IGNORECASE)
# What a student who only writes about a tag, or types vector<int>, is unlikely to leave.
_SIGN_OF_HTML = re.compile(
    rf"</(?:{_BREAKS}|{_INLINE})>|<(?:br|img){_ATTRIBUTES}>|&(?:nbsp|amp|lt|gt|quot|#\d+);",
    re.IGNORECASE,
)


def without_markup(text: str) -> str:
    """The words of an answer in HTML. Any other text is returned as it is.

    >>> without_markup('<p dir="ltr">2 &lt; x<sup>2</sup><br></p>'), without_markup("a<b and c>d")
    ('2 < x^2', 'a<b and c>d')
    """
    if not _SIGN_OF_HTML.search(text):
        return text
    text = re.sub("<sup>", "^", text, flags=re.IGNORECASE)
    text = html.unescape(_TAG.sub("", _BREAK.sub("\n", text))).replace("\xa0", " ")
    return "\n".join(line.strip() for line in text.splitlines() if line.strip())
