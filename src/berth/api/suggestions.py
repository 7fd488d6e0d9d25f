"""Typo matching: finds the candidate that a misspelled word was probably meant to be.

`find_closest_match` is tolerant, because the user only reads its result as a hint. `find_typo_correction` is strict,
because warnings and fixes are built on its result.
"""

from collections.abc import Iterable
lazy from difflib import get_close_matches

_MAX_WORD_LENGTH = 320  # a label key with the longest prefix
_MAX_CANDIDATES = 5000


def format_suggestion(word: str, candidates: Iterable[str]) -> str:
    """Return a "did you mean" hint for `word`, or "" if none of `candidates` is similar."""
    match = find_closest_match(word, candidates)
    return f'did you mean "{match}"?' if match else ""


def find_closest_match(word: str, candidates: Iterable[str]) -> str | None:
    """Return the most similar of `candidates` other than `word`, ignoring case, or None if none is similar."""
    candidates_by_lowercase = {candidate.lower(): candidate for candidate in candidates if candidate != word}
    matches = get_close_matches(word[:_MAX_WORD_LENGTH].lower(), candidates_by_lowercase, n=1, cutoff=0.7)
    return candidates_by_lowercase[matches[0]] if matches else None


def find_typo_correction(word: str, candidates: Iterable[str]) -> str | None:
    """Return the closest of `candidates` within one edit of a short `word` or two of a long one, ignoring case."""
    if not 1 < len(word) <= _MAX_WORD_LENGTH:
        return None
    lowercase_word = word.lower()
    max_distance = 0 if len(word) < 3 else 1 if len(word.rpartition("/")[2]) < 8 else 2
    matches = [
        (distance, len(set(lowercase_word) ^ set(candidate.lower())), candidate)
        for candidate in sorted(set(candidates) - {word})[:_MAX_CANDIDATES]
        if (distance := _compute_edit_distance(lowercase_word, candidate.lower(), max_distance)) <= max_distance
    ]
    return min(matches)[-1] if matches else None


def _compute_edit_distance(left: str, right: str, max_distance: int) -> int:
    """Return the Damerau-Levenshtein distance, or some value above `max_distance` if it exceeds that."""
    if left == right:
        return 0
    if not max_distance or abs(len(left) - len(right)) > max_distance:
        return max_distance + 1
    mismatch_indexes = (index for index, pair in enumerate(zip(left, right, strict=False)) if pair[0] != pair[1])
    prefix_length = next(mismatch_indexes, min(len(left), len(right)))
    left, right = left[prefix_length:], right[prefix_length:]
    remainders = [(left[1:], right), (left, right[1:]), (left[1:], right[1:])]
    if left[:2] == right[1::-1]:
        remainders.append((left[2:], right[2:]))
    return 1 + min(_compute_edit_distance(*remainder, max_distance - 1) for remainder in remainders)
