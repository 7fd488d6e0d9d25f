"""Typo correction for label keys and selectors."""

from collections.abc import Iterable, Mapping
from itertools import islice

from berth.api.suggestions import find_typo_correction

_MAX_LABEL_SETS = 5000
type Label = tuple[str, str]


def find_key_correction(key: str, candidates: Iterable[str]) -> str | None:
    """Like `find_typo_correction`, but also ignore the prefix, so that `zone` finds `topology.kubernetes.io/zone`."""
    other_keys = set(candidates) - {key}
    name = key.rpartition("/")[2].lower()
    keys_with_same_name = (other_key for other_key in other_keys if other_key.rpartition("/")[2].lower() == name)
    return find_typo_correction(key, other_keys) or min(
        keys_with_same_name, key=lambda other_key: ("beta." in other_key, other_key), default=None
    )


def find_label_correction(
    selector: Mapping[str, str], label_sets: Iterable[Mapping[str, str]]
) -> tuple[Label, Label] | None:
    """If one typo keeps `selector` from matching one of `label_sets`, return the wrong label and its correction."""
    compared_labels = set()
    for labels in islice(label_sets, _MAX_LABEL_SETS):
        mismatches = [(key, value) for key, value in selector.items() if labels.get(key) != value]
        if len(mismatches) != 1:
            continue
        key, value = mismatches[0]
        if key in labels:
            if (key, labels[key]) not in compared_labels and find_typo_correction(value, [labels[key]]):
                return (key, value), (key, labels[key])
            compared_labels.add((key, labels[key]))
        else:
            candidate_keys = [name for name in labels if labels[name] == value and name not in selector]
            if corrected_key := find_key_correction(key, candidate_keys):
                return (key, value), (corrected_key, value)
    return None
