"""Ways to damage a file. Most keep it nearly well formed, so that they reach past the parser."""

import re
from random import Random

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

INTEGERS = [
    0,
    1,
    -1,
    2,
    -2,
    3,
    4,
    5,
    7,
    16,
    255,
    1000,
    65536,
    2**31 - 1,
    -(2**31),
    2**32,
    2**63 - 1,
]
REALS = [0.0, -1.0, 0.5, 1e-45, 1e38, -1e38, float("inf"), float("nan")]
_NUMBER, _WORD = re.compile(rb"-?[0-9]+(?:\.[0-9]+)?"), re.compile(rb"[A-Za-z_][\w/.]*")
_ODD_TEXT = [
    b"",
    b"\x00",
    b"\xff",
    b'"',
    b"{",
    b"}",
    b"[",
    b",",
    b"#",
    b"=",
    b"\\",
    b"\r",
    b"1e999",
]


def mutate_bytes(data: bytes, random: Random) -> bytes:
    at, span = random.randrange(len(data) + 1), random.choice([1, 1, 2, 4, 16])
    if random.random() < 0.3:
        at = random.randrange(min(len(data), 200) + 1)  # headers matter most
    choices = [
        data[:at] + random.randbytes(span) + data[at + span :],
        data[:at] + random.choice([b"\x00", b"\xff", b"\x7f", b"\x01"]) * span + data[at + span :],
        data[:at] + data[at + span :],
        data[:at] + data[at : at + span * 8] + data[at:],
        data[:at],
    ]
    return random.choice(choices)


def mutate_text(data: bytes, random: Random, donor: bytes) -> bytes:
    """`donor` is other text of the same format, from which lines and words are borrowed."""
    kind = random.randrange(8)
    if kind < 3:
        lines, borrowed = data.split(b"\n"), donor.split(b"\n")
        at, source = random.randrange(len(lines)), random.randrange(len(borrowed))
        removed, added = random.choice([(1, 0), (0, 1), (0, 1), (1, 1), (0, 4), (4, 0)])
        lines[at : at + removed] = borrowed[source : source + added]
        return b"\n".join(lines)
    pattern = _NUMBER if kind < 6 else _WORD
    places = list(pattern.finditer(data))
    if not places:
        return mutate_bytes(data, random)
    place = random.choice(places)
    if random.random() < 0.1:
        new = random.choice(_ODD_TEXT)
    elif pattern is _NUMBER:
        new = str(random.choice(INTEGERS * 3 + REALS)).encode()
    else:
        new = random.choice(_WORD.findall(random.choice([data, donor])) or [b""])
    return data[: place.start()] + new + data[place.end() :]


def mutate_message(root: Message, random: Random, words: list[str]) -> None:
    """Change, clear, repeat or add one field anywhere in a protobuf message."""
    messages = submessages(root)
    message = random.choice(messages)
    present = [field for field, _ in message.ListFields()]
    field = random.choice(
        present if present and random.random() < 0.8 else message.DESCRIPTOR.fields
    )
    value = getattr(message, field.name)
    try:
        if random.random() < 0.15:
            message.ClearField(field.name)
        elif hasattr(value, "keys"):
            del value[random.choice(sorted(value))]
        elif hasattr(value, "extend"):
            at, action = random.randrange(len(value) + 1), random.randrange(3)
            if action == 0:
                del value[at]
            elif field.message_type:
                value.add().CopyFrom(value[at])
            elif action == 1:
                value.append(_scalar(field, random, words))
            else:
                value[at] = _scalar(field, random, words)
        elif field.message_type:
            value.SetInParent()
        else:
            setattr(message, field.name, _scalar(field, random, words))
    except IndexError, ValueError:
        pass  # the field cannot hold that, so this round changes nothing


def submessages(root: Message) -> list[Message]:
    found = [root]
    for message in found:
        for _, value in message.ListFields():
            items = [value[key] for key in sorted(value)] if hasattr(value, "keys") else value
            candidates = items if hasattr(items, "extend") else [items]
            if len(candidates) and isinstance(candidates[0], Message):
                found.extend(candidates)
    return found


def _scalar(field: FieldDescriptor, random: Random, words: list[str]) -> object:
    if field.type == field.TYPE_STRING:
        return random.choice(words)
    if field.type == field.TYPE_BYTES:
        return random.choice([random.choice(words).encode(), random.randbytes(8)])
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return random.choice(REALS)
    return random.random() < 0.5 if field.type == field.TYPE_BOOL else random.choice(INTEGERS)
