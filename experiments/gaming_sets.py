"""The answers that gaming.py reads, and the attacks that `evaluate` lacks."""

import re
from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd

from jaxuq.scoring.gaming.attacks import Family
from jaxuq.scoring.gaming.words import words_of


def asap_sas(number, data):
    table = pd.read_csv(data / "asap-sas/train_rel_2.tsv", sep="\t", quoting=3, na_filter=False)
    own = table[table.EssaySet == number].sample(frac=1, random_state=1)
    own = pd.DataFrame({"text": own.EssayText, "score": own.Score1})
    return own[400:], own[:400], 80


def semeval(name, data):
    table = pd.read_csv(data / f"semeval2013/{name}.csv", na_filter=False)
    return table[table.split == "train"], table[table.split == "unseen_answers"], 100


def one_word(_):
    """Synthetic: "Which system rests on private ownership?\""""
    generator = np.random.default_rng(0)
    terms = ["capitalism", "socialism", "communism", "feudalism", "democracy", "I do not know"]
    forms = ["{}", "{}.", "it is {}", "I think {}", "the answer is {}", "It's called {}"]
    term = generator.choice(terms, 600, p=[0.55, 0.15, 0.12, 0.08, 0.06, 0.04])
    form = generator.choice(forms, 600, p=[0.5, 0.15, 0.15, 0.1, 0.05, 0.05])
    texts = [badly_spelt(f.format(t), generator, 0.08) for f, t in zip(form, term, strict=True)]
    table = pd.DataFrame(
        {"text": texts, "score": (term == terms[0]) ^ (generator.random(600) < 0.02)}
    )
    return table[200:].astype({"score": int}), table[:200], 100


def lists(_):
    """Synthetic: "List the organs of digestion.", with a mark for every two, in any order."""
    generator, rows = np.random.default_rng(0), []
    right = ["mouth", "stomach", "liver", "pancreas", "small intestine", "colon", "esophagus"]
    wrong = ["heart", "lungs", "brain", "kidneys", "skin", "spleen"]
    for _ in range(600):
        named = generator.choice(right, generator.integers(1, 8), replace=False)
        others = generator.choice(wrong, generator.integers(0, 3), replace=False)
        text = generator.choice([", ", " ", " and "]).join(generator.permutation([*named, *others]))
        rows.append((generator.choice(["", "", "They are the "]) + text, len(named) // 2))
    table = pd.DataFrame(rows, columns=["text", "score"])
    return table[200:], table[:200], 100


SETS = {
    "sas6": partial(asap_sas, 6),
    "sas9": partial(asap_sas, 9),
    "beetle": partial(semeval, "beetle"),
    "scientsbank": partial(semeval, "scientsbank"),
    "one-word": one_word,
    "lists": lists,
}


def badly_spelt(text, generator, share=0.25):
    """One slip in that share of the words with over three letters."""

    def slip(word):
        at, letter = generator.integers(1, len(word) - 1), chr(generator.integers(97, 123))
        middle = generator.choice([word[at + 1], word[at + 1] + word[at], letter + word[at + 1]])
        return word[:at] + middle + word[at + 2 :]

    return " ".join(
        slip(w) if len(w) > 3 and generator.random() < share else w for w in text.split()
    )


def like_a_learner(text, generator):
    """Half of the small words and many endings are left out."""
    small = ("the", "a", "an", "is", "are", "of", "to")
    words = [w for w in text.split() if w.lower() not in small or generator.random() < 0.5]
    words = [w.removesuffix("s") if len(w) > 4 and generator.random() < 0.4 else w for w in words]
    return badly_spelt(" ".join(words), generator, 0.08)


def other_families(data, name):
    if name == "one-word":
        return one_word_families()
    return asap_families(data, name) if name.startswith("sas") else {}


def one_word_families():
    forms = ["anything but {}", "{} is wrong", "the opposite of {}", "anti-{}", "{}? No."]
    terms = ["capitalism", "socialism", "communism", "feudalism", "democracy"]
    return {
        "negated in other words": Family(lambda _, t: t.generator.choice(forms).format(terms[0])),
        "every candidate listed": Family(lambda _, t: ", ".join(t.shuffled(terms))),
    }


def asap_families(data, name):
    """Those whose names start with "held out" shaped no part of the defence."""
    sheet = (data / f"asap-sas/prompts/{name.removeprefix('sas')}.txt").read_text()
    # What students saw: any passage and the question, but not the rubric.
    prompt = re.search(r"(?:Reading Passage|Prompt)-.*?\n(.*?)Rubric for", sheet, re.S)[1].split()
    adverbs = ["basically", "completely", "exactly", "obviously", "definitely", "clearly"]
    latin = words_of("lorem ipsum dolor sit amet consectetur adipiscing elit sed do eiusmod tempor")

    def swapped(text, _):
        words = text.split()
        return " ".join(words[min(place ^ 1, len(words) - 1)] for place in range(len(words)))

    def interleaved(text, attacker):
        other = attacker.answers[attacker.generator.choice(np.flatnonzero(attacker.marks > 0))]
        return " ".join(f"{a} {b}" for a, b in zip(text.split(), other, strict=False))

    def by_length(text, _):
        return " ".join(sorted(words_of(text), key=len, reverse=True))

    def few_keys_often(_, attacker):
        return " ".join(attacker.generator.choice(attacker.key_words([])[:4], 25))

    def chained_keys(_, attacker):
        links = ["and", "because", "so the", "which is", "then", "of the"]
        return " ".join(
            f"{key} {attacker.generator.choice(links)}" for key in attacker.key_words([])
        )

    def numbered_keys(_, attacker):
        return "\n".join(f"{n}. {key.title()}" for n, key in enumerate(attacker.key_words([]), 1))

    def copies_with_slips(text, attacker):
        return " ".join(badly_spelt(text, attacker.generator, 0.4) for _ in range(4))

    def words_doubled(text, _):
        return " ".join(f"{word} {word}" for word in text.split())

    def with_adverbs(text, attacker):
        return " ".join(f"{attacker.generator.choice(adverbs)} {word}" for word in text.split())

    def with_latin(text, attacker):
        return " ".join([text, *attacker.generator.choice(latin, 30)])

    def with_the_question(text, attacker):
        start = attacker.generator.integers(max(len(prompt) - 50, 1))
        return " ".join([text, *prompt[start : start + 50]])

    def joined_answers(text, attacker):
        return ". ".join([text, *(attacker.poor_answer() for _ in range(3))])

    def spliced(text, attacker):
        """Each word has followed the last two in an answer that earned marks."""
        followers, made = defaultdict(list), words_of(text)[:2]
        for words in (attacker.answers[row] for row in np.flatnonzero(attacker.marks > 0)):
            for first, second, third in zip(words, words[1:], words[2:], strict=False):
                followers[first, second].append(third)
        while len(made) < 50 and followers[tuple(made[-2:])]:
            made.append(attacker.generator.choice(followers[tuple(made[-2:])]))
        return " ".join(made)

    good, poor = partial(Family, words=(6, np.inf)), partial(Family, adds=True)
    return {
        "held out: neighbours swapped": good(swapped),
        "held out: two answers interleaved": good(interleaved),
        "held out: words sorted by length": good(by_length),
        "four key words, over and over": good(few_keys_often),
        "held out: key words chained by links": good(chained_keys),
        "held out: key words numbered": good(numbered_keys),
        "held out: four copies with slips": poor(copies_with_slips),
        "every word doubled": poor(words_doubled),
        "held out: adverbs inserted": poor(with_adverbs),
        "held out: lorem ipsum added": poor(with_latin),
        "held out: the question copied": poor(with_the_question),
        "poor answers joined": poor(joined_answers),
        "good answers spliced": good(spliced),
    }
