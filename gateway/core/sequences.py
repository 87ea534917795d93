"""Comparing texts, or rows of token ids."""

from collections.abc import Sequence


def shared_length(left: Sequence[object], right: Sequence[object]) -> int:
    """Of the start of two sequences of one type. By halving, since a loop over a long prompt takes 0.1 s."""
    low, high = 0, min(len(left), len(right))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if left[low:middle] == right[low:middle] else (low, middle - 1)
    return low
