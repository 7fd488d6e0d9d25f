"""Two indexes that make the cost of label matching independent of the cluster's size.

Both index by the *keys* of a selector's equality requirements, then by their *values*. A namespace has few distinct key
sets regardless of its selector count, so a lookup is a few dictionary reads.
"""

from collections.abc import Hashable, Mapping
from typing import Any

from berth.api.meta.objects import Object
from berth.api.meta.selectors import Selector, matches_requirements

type Keys = tuple[str, ...]
type Values = tuple[str | None, ...]
ALL_NAMESPACES = "*"  # valid wherever a namespace name is


class LabelGroup[Item: Object](dict[str, Item]):
    """The objects, by key, that share some label values. Callers may cache incremental sums in `aggregates`."""

    aggregates: dict[Hashable, Any] | None = None


class LabelIndex[Item: Object]:
    """An index from selectors to the objects that they match."""

    def __init__(self) -> None:
        self._scopes: dict[str, dict[Keys, dict[Values, LabelGroup[Item]]]] = {}

    def add(self, item: Item) -> list[LabelGroup[Item]]:
        """Add `item`, and return the groups that now contain it."""
        scopes, meta, added_to = self._scopes, item.metadata, []
        if meta.namespace not in scopes:
            scopes[meta.namespace] = {(): {}}
        for scope in (meta.namespace, ALL_NAMESPACES) if ALL_NAMESPACES in scopes else (meta.namespace,):
            for keys, groups in scopes[scope].items():
                values = tuple(map(meta.labels.get, keys)) if keys else ()
                if None not in values:
                    group = groups.get(values)
                    if group is None:
                        group = groups[values] = LabelGroup()
                    group[item.key] = item
                    added_to.append(group)
        return added_to

    def remove(self, item: Item) -> list[LabelGroup[Item]]:
        """Remove `item`, and return the groups that contained it."""
        meta, removed_from = item.metadata, []
        for scope in (meta.namespace, ALL_NAMESPACES):
            for keys, groups in self._scopes.get(scope, {}).items():
                values = tuple(map(meta.labels.get, keys))
                if (group := groups.get(values)) is not None:
                    del group[item.key]
                    removed_from.append(group)
                    if not group:
                        del groups[values]
        if removed_from and meta.namespace != ALL_NAMESPACES and not self._scopes[meta.namespace][()]:
            del self._scopes[meta.namespace]  # otherwise deleted namespaces would accumulate
        return removed_from

    def find_groups(self, namespace: str, selector: Selector) -> list[LabelGroup[Item]]:
        """Return disjoint groups that contain every match. The caller must still test `selector.expressions`."""
        scope = self._scopes.get(namespace)
        if scope is None:
            if namespace != ALL_NAMESPACES:
                return []
            all_items = LabelGroup(
                {key: item for other in self._scopes.values() for key, item in other[()].get((), {}).items()}
            )
            scope = self._scopes[ALL_NAMESPACES] = {(): {(): all_items} if all_items else {}}
        keys, value_tuples = _get_index_keys(selector) if selector.expressions else (selector.keys, (selector.values,))
        groups = scope.get(keys)
        if groups is None:
            groups = scope[keys] = {}
            for item in scope[()].get((), {}).values():
                if None not in (values := tuple(map(item.metadata.labels.get, keys))):
                    groups.setdefault(values, LabelGroup())[item.key] = item
        matches = []
        for values in value_tuples:
            if values in groups:
                matches.append(groups[values])
        return matches

    def find_matching(self, namespace: str, selector: Selector) -> list[Item]:
        members = (item for group in self.find_groups(namespace, selector) for item in group.values())
        return (
            [item for item in members if matches_requirements(item.metadata.labels, selector.expressions)]
            if selector.expressions
            else [*members]
        )


class SelectorIndex[Value]:
    """An index from labels to the values of the selectors that match them. Each entry has a unique name."""

    def __init__(self) -> None:
        self._scopes: dict[str, dict[Keys, dict[Values, dict[Hashable, tuple[Selector, Value]]]]] = {}

    def __bool__(self) -> bool:
        return bool(self._scopes)

    def add(self, namespace: str, selector: Selector, name: Hashable, value: Value) -> None:
        keys, value_tuples = _get_index_keys(selector)
        for values in value_tuples:
            self._scopes.setdefault(namespace, {}).setdefault(keys, {}).setdefault(values, {})[name] = (selector, value)

    def remove(self, namespace: str, selector: Selector, name: Hashable) -> None:
        keys, value_tuples = _get_index_keys(selector)
        for values in value_tuples:
            scope = self._scopes[namespace]
            del scope[keys][values][name]
            if not scope[keys][values]:
                del scope[keys][values]
                if not scope[keys]:
                    del scope[keys]
                    if not scope:
                        del self._scopes[namespace]

    def find_matching(self, namespace: str, labels: Mapping[str, str]) -> list[Value]:
        matches = []
        for scope in (namespace, ALL_NAMESPACES):
            if scope in self._scopes:
                for keys, entries in self._scopes[scope].items():
                    if candidates := entries.get(tuple(map(labels.get, keys))):
                        for selector, value in candidates.values():
                            if not selector.expressions or matches_requirements(labels, selector.expressions):
                                matches.append(value)
        return matches


def _get_index_keys(selector: Selector) -> tuple[Keys, tuple[Values, ...]]:
    """Return the label keys and value tuples that index `selector`: one tuple per value of its first In set."""
    for requirement in selector.expressions:
        if requirement.operator == "In":
            value_tuples = tuple((*selector.values, value) for value in dict.fromkeys(requirement.values))
            return (*selector.keys, requirement.key), value_tuples
    return selector.keys, (selector.values,)
