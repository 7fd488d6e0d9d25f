"""Controller state that no object records, such as which nodes have failed, in typed tables."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Mapping
from typing import Any, ClassVar, get_args

ABSENT_VALUE: Any = object()


class StateTable[Key: Hashable, Value]:
    """Declares a table, at module level: `NODE_FAILURE_TIMES = StateTable[str, float]("node_failure_times")`.

    The lab's state file stores `storage_name`, and the keys and values by their declared types. A Struct among them
    names each field with `field(name=...)`. Changing a stored name or type takes a new state file format.

    `get_owner_uid(key, value)` is for a table whose entries can outlive the object that they describe.
    """

    by_storage_name: ClassVar[dict[str, StateTable[Any, Any]]] = {}

    def __init__(self, storage_name: str, get_owner_uid: Callable[[Key, Value], str] | None = None) -> None:
        if self.by_storage_name.setdefault(storage_name, self) is not self:
            raise ValueError(f"storage_name {storage_name!r} is already declared")
        self.storage_name = storage_name
        self.get_owner_uid = get_owner_uid

    def get_types(self) -> tuple[Any, ...]:
        """Return the key type and the value type."""
        return get_args(vars(self)["__orig_class__"])


class ControllerState:
    """The entries of every `StateTable` of one cluster. Values must be immutable."""

    def __init__(self) -> None:
        self.tables: defaultdict[StateTable[Any, Any], dict[Any, Any]] = defaultdict(dict)  # read only
        self.journal: list[tuple[StateTable[Any, Any], Any, Any]] | None = None  # table, key and previous value

    def __getitem__[Key: Hashable, Value](self, table: StateTable[Key, Value]) -> Mapping[Key, Value]:
        return self.tables[table]

    def set[Key: Hashable, Value](self, table: StateTable[Key, Value], key: Key, value: Value) -> None:
        entries = self.tables[table]
        if self.journal is not None:
            self.journal.append((table, key, entries.get(key, ABSENT_VALUE)))
        if value is ABSENT_VALUE:
            entries.pop(key, None)
        else:
            entries[key] = value

    def delete[Key: Hashable, Value](self, table: StateTable[Key, Value], key: Key) -> None:
        if key in self.tables[table]:
            self.set(table, key, ABSENT_VALUE)

    def increment_counter(self, table: StateTable[str, int], key: str = "", amount: int = 1) -> int:
        """Add `amount` to the counter at `key`, and return its new value."""
        value: int = self.tables[table].get(key, 0) + amount
        self.set(table, key, value)
        return value

    def delete_orphaned_entries(self, live_uids: Container[str]) -> None:
        """Delete the entries whose `get_owner_uid` is not in `live_uids`."""
        for table, entries in self.tables.items():
            if (get_owner_uid := table.get_owner_uid) is not None:
                for key in [key for key, value in entries.items() if get_owner_uid(key, value) not in live_uids]:
                    self.delete(table, key)
