"""What people call a row of totals, means or possible points. All patterns are in lower case."""

import re

# Labels that are nobody's name or answer.
PHRASE = re.compile(
    r"(points|marks) (possible|available)|(possible|available|max\.?|maximum) (points|marks)"
    r"|^(max\.?|maximum|maximale|full) ?(pts|points?|marks?|score|grade|punkte|punktzahl)\W*$"
    r"|^(marked )?out of\W*$"
    r"|(overall|group) average|grand total|gesamtdurchschnitt|moyenne globale|配点|満点|全平均"
)
_WORDS = (
    r"(sub)?totals?|sum|means?|averages?|avg|median|overall|maximum|minimum|std|stdev|sd|count"
    r"|out of|summe|gesamt\w*|mittelwert|durchschnitt|ø|moyenne|somme|promedio|media|totale"
    r"|合計|総計|小計|平均点?"
)
_ONLY_ALONE = "max|min|points|possible"
LABEL = re.compile(rf"\b({_WORDS})\b|^({_ONLY_ALONE}|all)\W*$|{PHRASE.pattern}")
BARE_LABEL = re.compile(rf"({_WORDS}|{_ONLY_ALONE})\W*")
# Too common to say anything, except right beside a row that is known to be a summary.
STATISTIC = re.compile(
    rf"({_WORDS}|{_ONLY_ALONE}|n|high(est)?|low(est)?|range|mode|variance"
    r"|(standard|std?\.?) ?(deviation|dev|error))\W*"
)
