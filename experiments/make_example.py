"""Write the synthetic answers that `jaxuq demo` uses.

    python experiments/make_example.py jaxuq/cli/example

Each of the rubric's three ideas is absent from an answer, stated clearly or only hinted at. Two
simulated raters credit a hint half of the time, so the scores of such answers really are in doubt.
"""

import argparse
import csv
import random
from pathlib import Path


def phrases(block):
    return [line.strip() for line in block.strip().splitlines()]


SOURCE = phrases("""
    the water comes from water vapour in the air
    there is water vapour in the air around the can
    the air in the room has invisible water vapour in it
    air always holds some water as a gas
    the drops came from the vapour that is in the air
    it was already in the air as water vapor
    warm air carries a lot of water vapour
    the source is gaseous water in the surrounding air
    the atmosphere contains water in gas form
    the water started off as vapour floating in the air
    it is not from inside the can but from vapour in the air
    the humid air outside is full of water vapour
    there are water molecules in the air that you can't see
    evaporated water is mixed in with the air
""")
COOLING = phrases("""
    the cold can cools down the air next to it
    the air gets colder when it touches the can
    the warm air loses heat to the cold metal
    the can takes heat energy from the air around it
    air that hits the cold surface is cooled
    the particles lose energy when they bump into the cold can
    the temperature of the air drops near the can
    the air beside the metal is chilled below its dew point
    heat moves from the air into the can so the air cools
    the icy surface makes the nearby air cool down
    when warm air meets the cold can it gets cooled
    the can is colder than the room so it cools the air touching it
    the air close to the drink is made colder by it
""")
CHANGE = phrases("""
    it condenses into liquid drops
    the gas turns into a liquid on the outside
    it changes state from gas to liquid
    condensation turns it into liquid water
    it condenses and forms little droplets
    the gas becomes liquid water on the metal
    it goes from being a gas to a liquid which is called condensation
    the particles come together and condense into water
    it turns back into a liquid by condensing
    droplets form as the gas condenses on the surface
    it is condensed into beads of water
    the gas changes to liquid and runs down the side
    it stops being a gas and becomes a liquid
""")
HINTS = [
    phrases("""
        it sort of comes from the air
        the wet is from somewhere in the room
        there is steam or something around
        the weather is kind of damp
        it has something to do with the air outside
        maybe it comes from the mist
        it is a muggy day
        stuff in the air lands on it
    """),
    phrases("""
        hot and cold mix together
        the temperatures are different
        it has something to do with being cold
        the warm meets the cold
        the cold does something to it
        one is hot and the other one is not
        there is a change in temperature somehow
        the coldness attracts it
    """),
    phrases("""
        it kind of fogs up
        it changes into something else
        it goes misty like a window
        it is a bit like dew
        it might be condensation or evaporation
        it somehow turns wet
        it steams up like a mirror
        some sort of change happens to it
    """),
]
NO_CREDIT = phrases("""
    the drink leaks through tiny holes in the can
    the can is sweating like people do
    ice on the outside of the can melted
    the water was left over from the fridge
    the fizzy bubbles push the drink out
    someone picked the can up with wet hands
    the metal soaks up the drink from inside
    the can got wet on the outside
    the sun melts the can a little bit
    some of the drink spilled down the side
    the water seeps out through the metal
    the fridge sprays water on the cans
    the can was shaken so the drink came out
    the paint on the can makes water
    pressure squeezes liquid out of the lid
    cans are always wet when you buy them
    the drink evaporates through the side of the can
    the water came from inside the can
""")
ASIDES = phrases("""
    that is why the can feels wet
    this happens to my water bottle too
    you can wipe it off with a cloth
    it leaves a ring on the table
    we did this in class
    it only takes a few minutes
    so the can gets slippery
""")
OPENINGS = [
    "I think ",
    "Because ",
    "Well ",
    "Basically ",
    "My answer is that ",
    "It's wet because ",
]
JOINS = [" and ", ". ", ", ", ", then ", ". Then ", " and so ", ". Also "]
OFF_TOPIC = [
    "My favourite football team won on Saturday and we had pizza afterwards.",
    "The Romans built straight roads so that their armies could march quickly.",
    "Seven times eight is fifty six, then you carry the five.",
    "Please give me full marks, I revised all night.",
    "In the story the girl feels lonely because her brother has moved away.",
    "A magnet has a north pole and a south pole, and like poles repel.",
    "asdkj fhqwe lkjzx cmnvb",
    "jjjjjjjjjjjjjjjjjjjjjj",
    "Je ne comprends pas la question, désolé.",
    "Ayer fui al mercado con mi abuela.",
    "きのうは友だちと公園で遊びました。",
    "",
]

ABSENT, HINTED, CLEAR = range(3)
CREDIT = {ABSENT: 0.0, HINTED: 0.5, CLEAR: 1.0}
SLIP_RATE = 0.03
# The share of words that each class mistypes. Raters ignore typos.
TYPO_RATES = {"class A": 0.02, "class B": 0.04, "class C": 0.07}


def draw_ideas(rng, ambiguous):
    ability = rng.random()
    ideas = [CLEAR if rng.random() < ability else ABSENT for _ in range(3)]
    if ambiguous:
        for index in rng.sample(range(3), rng.choice([1, 1, 2, 2, 3])):
            ideas[index] = HINTED
    return ideas


def mistype(rng, word):
    if len(word) < 4:
        return word
    at = rng.randrange(1, len(word) - 1)
    start, letter, end = word[:at], word[at], word[at + 1 :]
    return start + rng.choice([end, letter * 2 + end, end[0] + letter + end[1:]])


def write_answer(rng, ideas, typo_rate, unseen):
    """Without `unseen`, the last wordings of each list are held back for the new answers."""

    def pick(wordings):
        return rng.choice(wordings if unseen else wordings[: -(len(wordings) // 6)])

    banks = zip(ideas, [SOURCE, COOLING, CHANGE], HINTS, strict=True)
    parts = [pick(clear if idea == CLEAR else hints) for idea, clear, hints in banks if idea]
    if rng.random() < 0.25:
        rng.shuffle(parts)
    if not parts:
        parts.append(pick(NO_CREDIT))
    if ideas[0] == ABSENT and rng.random() < 0.3:
        parts.insert(0, pick(NO_CREDIT))
    if rng.random() < 0.25:
        parts.append(pick(ASIDES))
    first, *rest = dict.fromkeys(parts)
    text = rng.choice(OPENINGS) + first if rng.random() < 0.4 else first
    for part in rest:
        join = rng.choice(JOINS)
        text += join + (part.capitalize() if join == ". " else part)
    text = " ".join(
        mistype(rng, word) if rng.random() < typo_rate else word for word in text.split()
    )
    return text.lower() if rng.random() < 0.25 else text[0].upper() + text[1:] + "."


def rate(rng, ideas):
    score = sum(rng.random() < CREDIT[idea] for idea in ideas)
    if rng.random() < SLIP_RATE:
        score += rng.choice([-1, 1])
    return min(max(score, 0), 3)


def make_rows(rng, count, written, unseen):
    rows = []
    while len(rows) < count:
        ambiguous, group = rng.random() < 0.25, rng.choice(list(TYPO_RATES))
        ideas = draw_ideas(rng, ambiguous)
        while (answer := write_answer(rng, ideas, TYPO_RATES[group], unseen)) in written:
            pass
        written.add(answer)
        kind = "ambiguous" if ambiguous else "sure"
        rows.append([answer, rate(rng, ideas), rate(rng, ideas), group, kind])
    return rows


def save(path, header, rows, first_id):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        for number, row in enumerate(rows, first_id):
            writer.writerow([f"{number:04}", *row][: len(header)])


def main():
    parser = argparse.ArgumentParser(description="Write the demo's synthetic answers.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    rng, written = random.Random(0), set()
    train = make_rows(rng, 400, written, unseen=False)
    new = make_rows(rng, 108, written, unseen=True)
    new += [[answer, 0, 0, rng.choice(list(TYPO_RATES)), "off-topic"] for answer in OFF_TOPIC]
    rng.shuffle(new)
    header = ["id", "answer", "score", "second_score", "group"]
    save(folder / "train.csv", header, train, 1)
    save(folder / "new.csv", [*header, "kind"], new, len(train) + 1)


if __name__ == "__main__":
    main()
