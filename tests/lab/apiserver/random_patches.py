"""Seeded random patches of one Deployment, in each of the API's three patch types."""

import copy
import random

from berth.api.schema import find_schema

MEDIA_TYPES = {
    "strategic": "application/strategic-merge-patch+json",
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
}
SCHEMA = find_schema("apps/v1", "Deployment")


def sample_values(rng, values, min_count=0):
    values = list(values)
    return rng.sample(values, rng.randint(min_count, len(values)))


def sample_fields(rng, **fields):
    return {key: fields[key] for key in sample_values(rng, fields)}


def generate_labels(rng):
    return {key: rng.choice("xyz") for key in sample_values(rng, "abc", 1)}


def generate_container(rng, name):
    optional = sample_fields(
        rng,
        args=sample_values(rng, "pqr", 1),
        env=[{"name": key, "value": rng.choice("123")} for key in sample_values(rng, "ABCDE", 1)],
        ports=[
            {"containerPort": port, "hostIP": f"10.0.0.{rng.randint(1, 3)}"}
            for port in sample_values(rng, (80, 81, 82), 1)
        ],
        resources={"limits": sample_fields(rng, cpu=rng.choice(["1", "500m"]), memory="1Gi")},
    )
    return {"name": name, "image": f"idle:{rng.randint(1, 3)}", **optional}


def generate_deployment(rng, name="web"):
    sources = [{"emptyDir": {}}, {"configMap": {"name": "c"}}, {"secret": {"secretName": "s"}}]
    pod = sample_fields(
        rng,
        nodeSelector=generate_labels(rng),
        tolerations=[{"key": key, "operator": "Exists"} for key in sample_values(rng, "tuv", 1)],
        volumes=[{"name": key, **rng.choice(sources)} for key in sample_values(rng, "vwxyz", 1)],
        terminationGracePeriodSeconds=rng.choice([0, 5]),
    )
    pod["containers"] = [generate_container(rng, container_name) for container_name in sample_values(rng, "abcd", 1)]
    strategy = rng.choice([{"type": "Recreate"}, {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}}])
    finalizers = [f"example.com/{key}" for key in sample_values(rng, "fghi", 1)]
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, **sample_fields(rng, labels=generate_labels(rng), finalizers=finalizers)},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name, **generate_labels(rng)}}, "spec": pod},
            **sample_fields(rng, replicas=rng.randint(0, 2), strategy=strategy),
        },
    }


def generate_patch(rng, patch_type, live):
    other = generate_deployment(rng, live["metadata"]["name"])
    if patch_type == "json":
        return [generate_operation(rng, live, other) for _ in range(rng.randint(1, 2))]
    return {
        key: mutate_value(rng, other[key], SCHEMA.get_child(key), patch_type == "strategic")
        for key in ("metadata", "spec")
    }


def mutate_value(rng, value, schema, with_directives):
    """Return `value` with random omissions and nulls, and with strategic merge directives if `with_directives`."""
    if isinstance(value, list) and schema.merge_key:
        key = schema.merge_key
        items = [{**mutate_value(rng, item, schema.items, with_directives), key: item[key]} for item in value]
        if with_directives:
            items = [{key: item[key], "$patch": "delete"} if rng.random() < 0.2 else item for item in items]
            items += [{"$patch": "replace"}] * (rng.random() < 0.1)
        return items
    if not isinstance(value, dict):
        return value
    result = {}
    for key, member in value.items():
        roll = rng.random()
        if roll < 0.05 and key not in ("name", "app", "spec"):
            result[key] = None
        elif roll > 0.1:
            result[key] = mutate_value(rng, member, schema.get_child(key), with_directives)
            if with_directives and isinstance(member, list) and "merge" in schema.get_child(key).patch_strategy:
                result.update(generate_list_directives(rng, key, result[key], schema.get_child(key).merge_key))
    if with_directives and rng.random() < 0.15 and ("type" in value or "emptyDir" in value):
        result["$retainKeys"] = [key for key in value if result.get(key) is not None or key == "name"]
    elif with_directives and rng.random() < 0.02 and "name" not in value:
        result["$patch"] = rng.choice(["replace", "delete"])
    return result


def generate_list_directives(rng, name, items, key):
    if rng.random() < 0.5:
        return {}
    if not key and rng.random() < 0.5:
        removed = [finalizer for finalizer in (f"example.com/{letter}" for letter in "fg") if finalizer not in items]
        return {f"$deleteFromPrimitiveList/{name}": removed}
    order = [{key: item[key]} for item in items if "$patch" not in item] if key else list(items)
    return {f"$setElementOrder/{name}": order} if order else {}


def walk_pointers(value, path=""):
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        yield f"{path}/{key}", member
        yield from walk_pointers(member, f"{path}/{key}")


def generate_operation(rng, live, other):
    op = rng.choice(["add", "add", "replace", "remove", "test", "copy", "move"])
    if op in ("copy", "move"):
        return {"op": op, "from": "/spec/template/metadata/labels", "path": "/spec/template/spec/nodeSelector"}
    path, value = rng.choice(list(walk_pointers(rng.choice([live, other])["spec"], "/spec")))
    return {"op": op, "path": path, **({} if op == "remove" else {"value": copy.deepcopy(value)})}


def generate_cases(count, seed=0):
    """Yield `count` Deployments, each with a list of (patch type, patch)."""
    rng = random.Random(seed)
    for index in range(count):
        live = generate_deployment(rng, f"web-{index}")
        yield (
            live,
            [
                (patch_type, generate_patch(rng, patch_type, live))
                for patch_type in ("strategic",) * 6 + ("merge", "json") * 2
            ],
        )
