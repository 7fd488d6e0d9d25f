"""Update an auth provider's tokens in a kubeconfig file, under kubectl's lock."""

import asyncio
import errno
import json
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from time import monotonic

import yaml

from berth.api.errors import InputError

_LOCK_TIMEOUT = 10.0
_LOCK_POLL_INTERVAL = 0.05
_STRING_TAG = "tag:yaml.org,2002:str"


@asynccontextmanager
async def lock_kubeconfig(path: Path) -> AsyncIterator[None]:
    """Hold `PATH.lock`, as kubectl does while it writes. Raises InputError if `path` could not be written."""
    if not (path.is_file() and os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)):
        raise InputError(f"the kubeconfig {path} is not writable, so refreshed tokens could not be saved")
    lock_path, deadline = Path(f"{path}.lock"), monotonic() + _LOCK_TIMEOUT
    while True:
        try:
            lock_path.touch(0o600, exist_ok=False)
            break
        except FileExistsError:
            if monotonic() > deadline:
                raise InputError(f"{lock_path} exists; delete it if no program is writing the kubeconfig") from None
            await asyncio.sleep(_LOCK_POLL_INTERVAL)
        except OSError as error:
            raise InputError(f"cannot create {lock_path}: {error.strerror}") from None
    try:
        yield
    finally:
        lock_path.unlink(missing_ok=True)


def update_provider_config(path: Path, user_name: str, values: dict[str, str]) -> None:
    """Set `values` in the user's `auth-provider.config`. Comments are discarded, as with kubectl."""
    try:
        content = path.read_bytes()
        try:
            document = json.loads(content)
        except ValueError:
            text = _update_yaml(content, user_name, values)
        else:
            entry = next(entry for entry in document["users"] if entry.get("name") == user_name)
            entry["user"]["auth-provider"]["config"].update(values)
            text = json.dumps(document, indent=2) + "\n"
        _replace_file(path.resolve(), text.encode())
    except OSError as error:
        raise InputError(f"cannot save the refreshed tokens in {path}: {error.strerror}") from None
    except LookupError, StopIteration, yaml.YAMLError:
        raise InputError(f"cannot save the refreshed tokens: {path} changed during the refresh") from None


def _update_yaml(content: bytes, user_name: str, values: dict[str, str]) -> str:
    """Edit the node graph, which keeps each scalar's quoting: PyYAML would unquote "1e3", a number to kubectl."""
    loader = yaml.SafeLoader(content)

    def get_fields(node: yaml.Node) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            raise LookupError
        loader.flatten_mapping(node)
        return {key.value: value for key, value in node.value}

    if (root := loader.get_single_node()) is None:
        raise LookupError
    entries = map(get_fields, get_fields(root)["users"].value)
    entry = next(entry for entry in entries if "name" in entry and entry["name"].value == user_name)
    config = get_fields(get_fields(entry["user"])["auth-provider"])["config"]
    config.value = [(key, value) for key, value in config.value if key.value not in values]
    for name, value in values.items():
        config.value.append((yaml.ScalarNode(_STRING_TAG, name), yaml.ScalarNode(_STRING_TAG, value, style='"')))
    text: str = yaml.serialize(root, allow_unicode=True, width=sys.maxsize)
    return text


def _replace_file(path: Path, content: bytes) -> None:
    """Replace `path` with `content` atomically, keeping its mode and owner."""
    descriptor, temporary_path = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        shutil.copymode(path, temporary_path)
        if sys.platform != "win32":
            with suppress(PermissionError):
                os.chown(temporary_path, path.stat().st_uid, path.stat().st_gid)
        try:
            os.replace(temporary_path, path)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            path.write_bytes(content)  # a file that is bind-mounted into a container cannot be replaced
    finally:
        Path(temporary_path).unlink(missing_ok=True)
