"""Harm caught at the head of the queue, by `score`, by probability × amount, and by `priority`."""

import random

import numpy as np
import polars as pl

from benchmarks.corpora import CLOUDWALK, MESSAGES, TRANSACTIONS, Corpus, data_folder, print_table

_HAM = ["see you at {} tonight", "thanks for the {} photos", "can you call me about the {}"]
_SPAM = {
    "phishing": ["your bank account {} is locked, verify now", "confirm your password for {} here"],
    "advert": ["huge discount on {} today, buy now", "best prices for {}, limited offer"],
}
SWAP_AT, AFTER_SWAP = 1_000_000, 100_000


def harm_caught(harm, ranks, share):
    top = np.argsort(-ranks, kind="stable")[: round(share * len(ranks))]
    return harm[top].sum() / harm.sum()


def on_public_sets(folder):
    for name, corpus in (TRANSACTIONS | {"cloudwalk": CLOUDWALK} | MESSAGES).items():
        table, (verdicts, summary) = corpus.read(folder), corpus.replay(folder)
        amounts = table[corpus.roles["amount"]].to_numpy() if "amount" in corpus.roles else 1
        scores, half = verdicts["score"].to_numpy(), len(table) // 2
        harm = (corpus.truth(table) * amounts)[half:]
        # Where bad events are common, a top 0.5% would be all bad whatever the order.
        share = 0.005 if name in TRANSACTIONS else round(np.mean(harm > 0), 2)
        orders = (scores, scores * amounts, verdicts["priority"].to_numpy())
        caught = [harm_caught(harm, ranks[half:], share) for ranks in orders]
        yield [
            name,
            f"{share:.1%}",
            *caught,
            caught[2] / caught[1],
            f"{summary['ranker']['trust']:.2f}",
        ]


def two_kinds_of_spam(seed=0):
    """A tenth of the messages each. One kind does 20 times the harm, until they swap."""
    rng, rows = random.Random(seed), []
    for number in range(SWAP_AT + AFTER_SWAP):
        kind = rng.choices(["ham", *_SPAM], [8, 1, 1])[0]
        text = rng.choice(_SPAM.get(kind, _HAM)).format(f"w{rng.randrange(5000):x}")
        costly = kind == ("phishing" if number < SWAP_AT else "advert")
        bad = kind != "ham" and rng.random() > 0.01
        rows.append((text, bad, (20 if costly else 1) * bad))
    return pl.DataFrame(rows, ["text", "label", "loss"], orient="row")


def on_two_kinds():
    table, corpus = two_kinds_of_spam(), Corpus("")
    on, summary = corpus.replay(table)
    off, _ = corpus.replay(table, "--set", "ranker.enabled=false")
    spans = {
        "events 10,000 to 100,000": slice(10_000, 100_000),
        "before the swap": slice(10_000, SWAP_AT),
        "the 100,000 after it": slice(SWAP_AT, None),
    }
    for name, span in spans.items():
        orders = (on["score"], off["priority"], on["priority"])
        caught = [
            harm_caught(table["loss"].to_numpy()[span], r.to_numpy()[span], 0.1) for r in orders
        ]
        yield [name, *caught, caught[2] / caught[0]]
    print(f"\nFinal trust on two kinds of spam: {summary['ranker']['trust']:.2f}")


def main():
    header = ["", "Top", "score", "probability × amount", "priority", "Ratio", "Final trust"]
    print_table("Share of harm caught", header, list(on_public_sets(data_folder(__doc__))))
    header = ["", "score", "priority, ranker off", "priority", "Ratio to score"]
    print_table("Two kinds of spam: share of harm in the top tenth", header, list(on_two_kinds()))


if __name__ == "__main__":
    main()
