# SPDX-License-Identifier: GPL-2.0
"""nvmetctl's records agree with the netlink family's YAML spec and its generated header."""

import re
from pathlib import Path

import pytest
import yaml
from nvmetctl.kernel import libnl, records

CHECKOUT = Path(__file__).resolve().parents[3]
HEADER = (CHECKOUT / "include/uapi/blkfast.h").read_text()
SPEC = yaml.safe_load((CHECKOUT / "Documentation/netlink/blkfast.yaml").read_text())
DEFINITIONS = {each["name"]: each for each in SPEC["definitions"]}
SETS = {each["name"]: each["attributes"] for each in SPEC["attribute-sets"]}
OPERATIONS = SPEC["operations"]["list"]


def c_name(*words):
    return "_".join(words).replace("-", "_").upper()


def numbered(attributes):
    number = 0
    for attribute in attributes:
        number = attribute.get("value", number + 1)
        yield number, attribute


def header_constants():
    code = re.sub(r"/\*.*?\*/", "", HEADER, flags=re.DOTALL)
    constants = dict(re.findall(r'#define (BLKFAST_\w+)\s+"?(\w+)', code))
    for body in re.findall(r"enum[^{]*{(.*?)}", code, flags=re.DOTALL):
        value = -1
        for name, explicit in re.findall(r"(\w+)(?: = (\d+))?,", body):
            value = int(explicit or value + 1)
            constants[name] = str(value)
    return {name: value for name, value in constants.items() if not name.endswith("_MAX")}


def spec_constants():
    yield "BLKFAST_FAMILY_NAME", SPEC["name"]
    yield "BLKFAST_FAMILY_VERSION", SPEC.get("version", 1)
    for group in SPEC["mcast-groups"]["list"]:
        yield c_name("blkfast-mcgrp", group["name"]), group["name"]
    for name, definition in DEFINITIONS.items():
        if definition["type"] == "const":
            yield c_name("blkfast", name), definition["value"]
        for value, entry in enumerate(definition.get("entries", ())):
            yield c_name(definition["name-prefix"] + entry["name"]), value
    for name, attributes in SETS.items():
        for value, attribute in numbered(attributes):
            yield c_name("blkfast-a", name, attribute["name"]), value
    for value, operation in enumerate(OPERATIONS, 1):
        yield c_name("blkfast-cmd", operation["name"]), value


def test_header_and_spec_have_the_same_constants():
    assert header_constants() == {name: str(value) for name, value in spec_constants()}


def test_python_has_the_same_constants():
    in_python = {
        "BLKFAST_FAMILY_NAME": records.FAMILY,
        "BLKFAST_FAMILY_VERSION": records.VERSION,
        "BLKFAST_MCGRP_EVENTS": records.EVENT_GROUP,
        "BLKFAST_BATCH_BUCKETS": records.BATCH_BUCKETS,
        "BLKFAST_LATENCY_BUCKETS": records.LATENCY_BUCKETS,
        **{f"BLKFAST_CMD_{command.name}": command for command in records.Command},
    }
    assert in_python.items() <= dict(spec_constants()).items()


def decoder_for(attribute):
    if "enum" in attribute:
        return records.Choice(tuple(e["name"] for e in DEFINITIONS[attribute["enum"]]["entries"]))
    if attribute["type"] == "binary":
        kind = attribute.get("sub-type")
        return getattr(records, f"{kind}_array") if kind else records.uuid
    return getattr(records, attribute["type"])


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation["name"])
def test_python_decodes_every_attribute_as_specified(operation):
    name = operation["attribute-set"]
    attributes = {n: each for n, each in numbered(SETS[name]) if each["type"] != "pad"}
    assert records.LAYOUTS[getattr(records, name.title())] == [
        (each["name"].replace("-", "_"), number, decoder_for(each))
        for number, each in attributes.items()
    ]
    assert max(attributes) <= libnl.MAX_ATTRIBUTE
    message = operation.get("event") or operation["dump"]["reply"]
    assert message["attributes"] == [each["name"] for each in attributes.values()]
