"""The file of `berth up --state`: SQLite with one row per entry, locked exclusively while the lab runs."""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from berth.api.errors import InputError

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"brth")


class StateFile:
    """Named byte strings. Each has a checksum, because SQLite detects only corruption of its own structures."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._translate_errors():
            if not path.exists():
                path.touch(0o600)  # it will hold Secrets
            if not path.is_file():
                raise self.build_error("is not a regular file")
            self._db = sqlite3.connect(path.absolute(), timeout=0, isolation_level=None)  # so never ":memory:"
            try:
                self._lock_and_verify_file()
            except BaseException:
                self._db.close()
                raise

    def _lock_and_verify_file(self) -> None:
        """Lock the file, then initialize it if it is empty or verify it. An unverified file is never written."""
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        self._db.execute("BEGIN EXCLUSIVE")
        if self.path.stat().st_size == 0:
            self.path.chmod(0o600)
            self._db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            self._db.execute("CREATE TABLE entries (name TEXT PRIMARY KEY, content BLOB NOT NULL, checksum INTEGER)")
        elif self._read_pragma("application_id") != APPLICATION_ID:
            raise self.build_error("is not a berth state file")
        elif (version := self.get_format_version()) not in range(1, FORMAT_VERSION + 1):
            raise self.build_error(f"has format version {version}, and this berth reads versions 1 to {FORMAT_VERSION}")
        elif self._read_pragma("integrity_check(1)") != "ok":
            raise self.build_error("is corrupt (SQLite's integrity check failed)")
        self._db.execute("COMMIT")

    def read_entries(self) -> dict[str, bytes]:
        """Return every entry, in insertion order."""
        with self._translate_errors():
            rows = self._db.execute("SELECT name, content, checksum FROM entries ORDER BY rowid").fetchall()
        if not all(
            isinstance(name, str) and isinstance(content, bytes) and _compute_checksum(name, content) == checksum
            for name, content, checksum in rows
        ):
            raise self.build_error("is corrupt (an entry does not match its checksum)")
        return {name: content for name, content, _ in rows}

    def write_entries(self, entries: Iterable[tuple[str, bytes | None]], *, replace: bool = False) -> None:
        """Write `entries` atomically and durably. A content of None deletes the entry.

        `replace` deletes all other entries and sets the format to `FORMAT_VERSION`, in the same transaction.
        """
        with self._translate_errors(), self._db:
            self._db.execute("BEGIN")
            if replace:
                self._db.execute("DELETE FROM entries")
                self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for name, content in entries:
                if content is None:
                    self._db.execute("DELETE FROM entries WHERE name = ?", (name,))
                else:
                    self._db.execute(
                        "INSERT INTO entries VALUES (:name, :content, :checksum)"
                        " ON CONFLICT (name) DO UPDATE SET content = :content, checksum = :checksum",
                        {"name": name, "content": content, "checksum": _compute_checksum(name, content)},
                    )

    def get_format_version(self) -> object:
        return self._read_pragma("user_version")

    def close(self) -> None:
        self._db.close()

    def build_error(self, description: str) -> InputError:
        return InputError(f"{self.path} {description}; it was not modified")

    def _read_pragma(self, name: str) -> object:
        return self._db.execute(f"PRAGMA {name}").fetchone()[0]

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise self.build_error("is in use by another `berth up`") from None
            raise self.build_error(f"cannot be used as a state file ({error})") from None


def _compute_checksum(name: str, content: bytes) -> int:
    return zlib.crc32(content, zlib.crc32(name.encode()))
