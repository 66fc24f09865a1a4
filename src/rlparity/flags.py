"""Values that the command line and the pytest options both take."""

import argparse

LARGEST_COUNT = 10_000  # keeps checked seeds well below those of the baselines


def count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= LARGEST_COUNT):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {LARGEST_COUNT:,}")
    return int(text)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
