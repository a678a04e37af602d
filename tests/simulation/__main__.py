"""`make soak`: many episodes from a random start, or one with SEED=N."""

import argparse
import random
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation import episode


def attempt(seed):
    try:
        return episode.run(seed)
    except BaseException as failure:
        raise SystemExit(f"FAILED {failure!r}\nReproduce it with: make soak SEED={seed}") from None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, help="run only this episode")
    parser.add_argument("--first", type=int, default=random.randrange(10**9), help="the first seed")
    parser.add_argument("--deliveries", type=int, default=100_000)
    options = parser.parse_args()
    if options.seed is not None:
        totals = episode.run(options.seed)
    else:
        episodes = -(-options.deliveries // (episode.SESSIONS * episode.DELIVERIES_A_SESSION))
        seeds = range(options.first, options.first + episodes)
        print(f"Seeds {seeds[0]} to {seeds[-1]}", file=sys.stderr)
        with ProcessPoolExecutor() as pool:
            totals = sum(pool.map(attempt, seeds), Counter())
    for what, number in sorted(totals.items()):
        print(f"{number:>9,}  {what}")
    print("Every promise held.")


if __name__ == "__main__":
    main()
