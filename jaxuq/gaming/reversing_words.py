"""Words that deny a statement or take back half of it.

They are the defence's only word list. In another language such a word is just an untested one.
"""

_BY_LANGUAGE = {
    "English": """not no never neither nor none nothing cannot except without false untrue
        isn't aren't wasn't weren't don't doesn't didn't can't won't wouldn't couldn't shouldn't
        hasn't haven't isnt arent wasnt dont doesnt didnt cant wont
        or either maybe perhaps possibly""",
    "German": "nicht kein keine keinen nie niemals weder ohne oder entweder vielleicht",
    "French": "pas non jamais aucun aucune ni sans sauf ou",
    "Spanish and Portuguese": "nunca ningún ninguna tampoco quizás quizá não nem talvez",
}
REVERSING_WORDS = frozenset(" ".join(_BY_LANGUAGE.values()).split())
