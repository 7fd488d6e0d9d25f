"""Interprets a suggested command as a shell and kubectl would, and applies its writes to a list of documents."""

import json
import re
import shlex

import jsonpatch

from berth.api.meta.selectors import parse_selector
from berth.api.patch.patches import apply_merge_patch
from reference.oracle import get_key, is_pending


def apply_shell_command(command, documents):
    """Return `documents` as `command` leaves them. Only the kubectl verbs that fixes use are supported."""
    documents = list(documents)
    for statement in command.split(" &&\n"):
        loop = re.fullmatch(r"for n in \$\(seq (\d+)\); do (.*); done", statement, re.DOTALL)
        for line in (
            [loop[2].replace("'$n'", str(iteration + 1)) for iteration in range(int(loop[1]))] if loop else [statement]
        ):
            stdin_document = None
            for stage in line.split(" |\n"):
                stdin_document = _execute_command(shlex.split(stage), stdin_document, documents)
    return documents


def _execute_command(arguments, stdin_document, documents):
    if arguments[0] == "printf":
        return json.loads(arguments[2])
    assert arguments[0] == "kubectl"
    assert arguments.pop(1).startswith("--context=")
    namespace, (verb, *operands) = (arguments[2], arguments[3:]) if arguments[1] == "-n" else ("", arguments[1:])
    if verb == "create":
        return documents.append(stdin_document)
    if verb == "replace":
        resource_name = f"{stdin_document['kind'].lower()}/{stdin_document['metadata']['name']}"
        index = _find_index(documents, resource_name, stdin_document["metadata"].get("namespace", "default"))
        documents[index] = {name: value for name, value in stdin_document.items() if name != "status"}
        return None
    if "--field-selector=spec.nodeName=" in operands:
        selector = parse_selector(operands[operands.index("-l") + 1])
        unbound_pods = [
            document for document in documents if is_pending(document) and get_key(document).startswith(f"{namespace}/")
        ]
        for pod in unbound_pods:
            if selector.matches(pod["metadata"].get("labels", {})):
                documents.remove(pod)
        return None
    if "--local" in operands:
        return _apply_patch(stdin_document, operands)
    index = _find_index(documents, operands[0], namespace)
    if verb == "get":
        return documents[index]
    if verb == "delete":
        del documents[index]
    elif verb == "label":
        documents[index] = apply_merge_patch(documents[index], {"metadata": {"labels": dict([operands[1].split("=")])}})
    elif verb == "uncordon":
        documents[index] = apply_merge_patch(documents[index], {"spec": {"unschedulable": None}})
    else:
        assert verb == "patch"
        documents[index] = _apply_patch(documents[index], operands)
    return None


def _apply_patch(document, arguments):
    patch = json.loads(arguments[arguments.index("-p") + 1])
    return jsonpatch.apply_patch(document, patch) if "--type=json" in arguments else apply_merge_patch(document, patch)


def _find_index(documents, resource_name, namespace):
    (index,) = (
        index
        for index, document in enumerate(documents)
        if f"{document['kind'].lower()}/{document['metadata']['name']}" == resource_name
        and (not namespace or document["metadata"].get("namespace", "default") == namespace)
    )
    return index
