"""Words that deny a statement or take back half of it.

They are the defence's only word list. In another language such a word is just an untested one.
"""

_DENIALS = {
    "English": """not no never neither nor none nothing cannot except without false untrue
        isn't aren't wasn't weren't don't doesn't didn't can't won't wouldn't couldn't shouldn't
        hasn't haven't isnt arent wasnt dont doesnt didnt cant wont""",
    "German": "nicht kein keine keinen nie niemals weder ohne",
    "French": "pas non jamais aucun aucune ni sans sauf",
    "Spanish and Portuguese": "nunca ningún ninguna tampoco não nem",
}
_HEDGES = "or either maybe perhaps possibly oder entweder vielleicht ou quizás quizá talvez"
_DENYING, _HEDGING = set(" ".join(_DENIALS.values()).split()), set(_HEDGES.split())


def reversals(words: list[str]) -> list[str]:
    """A name for each. A denial's has the start of what it denies, as right answers deny too.

    >>> reversals("it isn't in the water or the air".split())
    ['¬wat', '?']
    """
    found = []
    for place, word in enumerate(words):
        if word in _DENYING:
            denied = next((later for later in words[place + 1 : place + 9] if len(later) > 3), "")
            found.append(f"¬{denied[:3]}")
        elif word in _HEDGING:
            found.append("?")
    return found
