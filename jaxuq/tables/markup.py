"""Answers that a learning platform exported as HTML, as the text that the student saw."""

import html
import re
from html.entities import html5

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
_TAG = re.compile(rf"</?(?:({_BREAKS})|{_INLINE}|{_OTHERS}){_ATTRIBUTES}>", re.IGNORECASE)
_LINE_BREAK = re.compile(rf"<br{_ATTRIBUTES}>", re.IGNORECASE)
# HTML needs no end tag for these.
_NEVER_CLOSED = re.compile("<((?i:br|hr)|img|wbr|p|div|li|td|th|tr)>")
# What no browser shows. Each ends before the next opening, so that unclosed ones cost no time.
_UNSEEN = re.compile(
    rf"<!--(?:(?!<!--).)*?-->|<(script|style){_ATTRIBUTES}>(?:(?!<\1).)*?</\1>",
    re.IGNORECASE | re.DOTALL,
)
# What a student who only writes about a tag, or types vector<int>, is unlikely to leave.
_SIGN_OF_HTML = re.compile(
    rf"</(?:{_BREAKS}|{_INLINE})>|<img{_ATTRIBUTES}>|^\s*<(?:p|div){_ATTRIBUTES}>"
    r"|&(?:nbsp|amp|lt|gt|quot|#\d+|#x[0-9a-f]+);",
    re.IGNORECASE,
)
# With its semicolon, which a browser does without. In `p = &sum;` it takes an address.
_ENTITY = re.compile(r"&(#\d{1,7};|#[xX][0-9a-fA-F]{1,6};|\w{2,32};)")
_ENTITY_OUTSIDE_CODE = re.compile(rf"(?<!=)(?<!= )(?<!return ){_ENTITY.pattern}")
_SPACES = str.maketrans("\xa0", " ", "\u200b\ufeff")


def without_markup(text: str) -> str:
    r"""The words of an answer in HTML. Any other text is returned as it is.

    Some platforms turn line ends into `<br>` and escape nothing, so that alone makes no HTML.

    >>> without_markup('<p dir="ltr">2 &lt; x<sup>2</sup><br></p>'), without_markup("a<b>c<br>&d")
    ('2 < x^2', 'a<b>c\n&d')
    """
    if _SIGN_OF_HTML.search(text):
        text = _ENTITY.sub(_character, _without_tags(_UNSEEN.sub("", text)))
    elif _LINE_BREAK.search(text):
        text = _ENTITY_OUTSIDE_CODE.sub(_character, _LINE_BREAK.sub("\n", text))
    else:
        return text
    lines = text.translate(_SPACES).splitlines()
    return "\n".join(line.strip() for line in lines if line.strip())


def _without_tags(text: str) -> str:
    closed = set(re.findall(r"</([\w:]+)\s*>", text))

    def shown(tag: re.Match[str]) -> str:
        bare = re.fullmatch(r"<(\w+)>", tag[0])
        if bare and bare[1] not in closed and not _NEVER_CLOSED.match(tag[0]):
            return tag[0]  # Such as the end of `List<S>`.
        return "\n" if tag[1] else "^" if tag[0].lower() == "<sup>" else ""

    return _TAG.sub(shown, text)


def _character(entity: re.Match[str]) -> str:
    return html.unescape(entity[0]) if entity[1][0] == "#" else html5.get(entity[1], entity[0])
