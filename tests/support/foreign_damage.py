"""Damage to Keras's JSON and to protocol buffers that leaves their syntax whole, and to bytes."""

import json
import shutil
import zipfile

import h5py

NUMBERS = 0, 1, -1, 2, 3, -3, 7, 1000, 50_000, 2**28, 2**31 - 1, -(2**31), 2**40, 2**63 - 1
_VALUES = *NUMBERS, None, True, "", "x", 0.5, float("nan"), float("inf"), [], {}, [[]], [None, 2]


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def damaged_json(text, random):
    places = [*_places(stored := json.loads(text))]
    numbers = [(x, key) for x, key in places if type(x[key]) is int]
    (holder, key), (other, other_key) = random.choice(places), random.choice(places)
    match random.randrange(4):
        case 0:
            del holder[key]
        case 1:
            holder[key] = json.loads(json.dumps(other[other_key]))
        case 2:
            holder[key] = random.choice(_VALUES)
        case 3:
            holder, key = random.choice(numbers)
            holder[key] = random.choice(NUMBERS)
    return json.dumps(stored)


def with_config(source, target, change):
    """A copy of a `.keras` or `.h5` model, with `change` applied to the text of its JSON."""
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
            for name in old.namelist():
                new.writestr(name, (change if name == "config.json" else bytes)(old.read(name)))
    else:
        with h5py.File(shutil.copyfile(source, target), "a") as file:
            file.attrs["model_config"] = change(file.attrs["model_config"])
    return target


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type and field.message_type.GetOptions().map_entry:
            inner = [value[key] for key in sorted(value)]
        else:
            inner = value if field.is_repeated else [value]
        for item in inner:
            if hasattr(item, "ListFields"):
                yield from _fields(item)


def damage_proto(message, random):
    fields = [*_fields(message)]
    texts = [getattr(x, f.name) for x, f in fields if f.type == f.TYPE_STRING and not f.is_repeated]
    numbers = [(x, f) for x, f in fields if f.cpp_type == f.CPPTYPE_INT64]
    holder, field = random.choice(random.choice([fields, numbers or fields]))
    value = getattr(holder, field.name)
    choices = {
        field.CPPTYPE_INT64: NUMBERS,
        field.CPPTYPE_INT32: NUMBERS[:-2],
        field.CPPTYPE_ENUM: field.enum_type and [*field.enum_type.values_by_number],
        field.CPPTYPE_FLOAT: (0.0, -1.0, 1e-30, 1e30, float("nan"), float("inf")),
        field.CPPTYPE_STRING: texts if field.type == field.TYPE_STRING else (b"", b"\xff" * 8),
    }.get(field.cpp_type)
    if hasattr(value, "keys"):
        del value[random.choice(sorted(value))]
    elif not field.is_repeated:
        setattr(holder, field.name, random.choice(choices)) if choices else holder.ClearField(
            field.name
        )
    elif choices and random.randrange(3):
        value[random.randrange(len(value))] = random.choice(choices)
    elif random.randrange(2):
        del value[random.randrange(len(value))]
    else:
        value.append(value[random.randrange(len(value))])


def damaged_bytes(content, random):
    """Most of what a parser looks at lies near the start."""
    changed = bytearray(content)
    for _ in range(random.randint(1, 4)):
        changed[random.randrange(min(len(content), random.choice([2000, 10**9])))] = (
            random.randrange(256)
        )
    return bytes(changed if random.randrange(10) else changed[: random.randrange(len(content))])
