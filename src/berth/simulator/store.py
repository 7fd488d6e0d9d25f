"""The objects of a cluster, with a journal of changes for rollback."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from typing import Any

from berth.api.meta.label_index import LabelIndex
from berth.api.meta.objects import Object, make_key
from berth.api.meta.selectors import Selector
from berth.api.types.pods import Pod

type Change[Kind: Object] = tuple[Kind | None, Kind | None]  # the old and new values; None if absent
type _Keys = dict[str, None]  # an ordered set, for deterministic output


class Store:
    """Stores objects unchanged. Defaulting, admission and graceful deletion are in `apiserver.operations`."""

    def __init__(self) -> None:
        self.revision = 0
        self.tables: defaultdict[str, dict[str, Any]] = defaultdict(dict)  # by `Object.table`, then key; read only
        # By table, until the cluster dispatches them.
        self.pending_changes: defaultdict[str, list[Change[Any]]] = defaultdict(list)
        self.journal: list[Change[Any]] | None = None  # not None during a transaction
        self._keys_by_owner: defaultdict[str, dict[str, _Keys]] = defaultdict(dict)
        self._pod_keys_by_node: dict[str, _Keys] | None = None  # this index and the next are built on first use
        self._pod_label_index: LabelIndex[Pod] | None = None

    def get[Kind: Object](self, object_type: type[Kind], key: str) -> Kind | None:
        return self.tables[object_type.kind].get(key)

    def get_all[Kind: Object](self, object_type: type[Kind]) -> Mapping[str, Kind]:
        """Return a live view of the objects of `object_type`, by key. Its order is unspecified after a rollback."""
        return self.tables[object_type.kind]

    def __iter__(self) -> Iterator[Object]:
        return (obj for table in list(self.tables.values()) for obj in table.values())

    def put[Kind: Object](self, obj: Kind) -> Kind:
        """Store and return `obj`, setting its `version` and `key` in place. The instance must not be stored already."""
        self.revision = obj.version = self.revision + 1
        table_name, meta = obj.table, obj.metadata
        table = self.tables[table_name]
        old = table.get(obj.key)
        if old is None or old.metadata.name != meta.name or old.metadata.namespace != meta.namespace:
            obj.key = make_key(meta.namespace, meta.name)
            old = table.get(obj.key)
        table[obj.key] = obj
        self._record_change(table_name, old, obj)
        return obj

    def load_table(self, table_name: str, objects: dict[str, Any]) -> None:
        """Store `objects` in the empty table `table_name`. Must not be called in a transaction."""
        self._pod_keys_by_node = self._pod_label_index = (
            None  # an observer may have built them while the pod table was empty
        )
        keys_by_owner = self._keys_by_owner[table_name]
        for version, obj in enumerate(objects.values(), self.revision + 1):
            obj.version = version
            for owner in obj.metadata.owner_references:
                if (keys := keys_by_owner.get(owner.uid)) is None:
                    keys_by_owner[owner.uid] = {obj.key: None}
                else:
                    keys[obj.key] = None
        if objects:
            self.revision += len(objects)
            self.tables[table_name].update(objects)
            self.pending_changes[table_name] += zip(repeat(None), objects.values())

    def remove(self, obj: Object) -> None:
        if (old := self.tables[obj.table].pop(obj.key, None)) is not None:
            self.revision += 1
            self._record_change(obj.table, old, None)

    def revert_changes(self, changes: Iterable[Change[Any]]) -> None:
        """Restore the value that each object had before `changes`, with one change for each object."""
        original_values: dict[tuple[str, str], Object | None] = {}
        for old, new in changes:
            changed_object: Any = old or new
            original_values.setdefault((changed_object.table, changed_object.key), old)
        for (table_name, key), old in original_values.items():
            current = self.tables[table_name].get(key)
            if old is not None:
                self.tables[table_name][key] = old
            elif current is not None:
                del self.tables[table_name][key]
            if old is not current:
                self._record_change(table_name, current, old)

    def list_owned[Kind: Object](self, object_type: type[Kind], uid: str) -> list[Kind]:
        """Return the objects of `object_type` with an owner reference to `uid`, as their controller or not."""
        keys = self._keys_by_owner[object_type.kind].get(uid)
        return list(map(self.tables[object_type.kind].__getitem__, keys)) if keys else []

    def list_dependents(self, uid: str) -> list[Object]:
        return [
            self.tables[table_name][key]
            for table_name, owners in self._keys_by_owner.items()
            for key in owners.get(uid, ())
        ]

    def list_node_pods(self, node_name: str) -> list[Pod]:
        """Return the pods on `node_name`, finished ones included, or the unbound pods if it is empty.

        A node's pods are sorted by key, because a rollback would change any other order.
        """
        pods = self.tables[Pod.kind]
        if self._pod_keys_by_node is None:
            self._pod_keys_by_node = {}
            for pod in pods.values():
                self._pod_keys_by_node.setdefault(pod.node, {})[pod.key] = None
        keys = self._pod_keys_by_node.get(node_name, ())
        return [pods[key] for key in (sorted(keys) if node_name else keys)]

    def select_pods(self, namespace: str, selector: Selector) -> list[Pod]:
        pods = self.tables[Pod.kind]
        if self._pod_label_index is None:
            self._pod_label_index = LabelIndex()
            for pod in pods.values():
                self._pod_label_index.add(pod)
        return [pods[pod.key] for pod in self._pod_label_index.find_matching(namespace, selector)]

    def _record_change(self, table_name: str, old: Any, new: Any) -> None:
        change = (old, new)
        self.pending_changes[table_name].append(change)
        if self.journal is not None:
            self.journal.append(change)
        if old is None or new is None or old.metadata is not new.metadata:
            self._reindex_metadata(table_name, old, new)
        if (
            self._pod_keys_by_node is not None
            and table_name == "Pod"
            and (old is None or new is None or old.node != new.node)
        ):
            if old is not None:
                _discard_key(self._pod_keys_by_node, old.node, old.key)
            if new is not None:
                self._pod_keys_by_node.setdefault(new.node, {})[new.key] = None

    def _reindex_metadata(self, table_name: str, old: Any, new: Any) -> None:
        old_owners = () if old is None else old.metadata.owner_references
        new_owners = () if new is None else new.metadata.owner_references
        if old_owners != new_owners:
            for owner in old_owners:
                _discard_key(self._keys_by_owner[table_name], owner.uid, old.key)
            for owner in new_owners:
                self._keys_by_owner[table_name].setdefault(owner.uid, {})[new.key] = None
        if self._pod_label_index is not None and table_name == "Pod":
            if old is not None and new is not None and old.metadata.labels == new.metadata.labels:
                return
            if old is not None:
                self._pod_label_index.remove(old)
            if new is not None:
                self._pod_label_index.add(new)


def _discard_key(index: dict[str, _Keys], index_key: str, key: str) -> None:
    if (keys := index.get(index_key)) is not None:
        keys.pop(key, None)
        if not keys:
            del index[index_key]
