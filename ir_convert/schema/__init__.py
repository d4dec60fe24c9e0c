"""Protobuf classes, made from compiled descriptors in a private pool.

Generated `_pb2.py` modules refuse any runtime older than their compiler, and clash with a real
`caffe_pb2` in the default pool. Descriptors do neither. tools/compile_protos.py writes them.
"""

from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def load_schema(name: str) -> dict[str, object]:
    """The message classes and top-level enum values of proto/<name>.proto."""
    data = Path(__file__).with_name(f"{name}.binpb").read_bytes()
    (compiled,) = descriptor_pb2.FileDescriptorSet.FromString(data).file
    file = descriptor_pool.DescriptorPool().AddSerializedFile(compiled.SerializeToString())
    members: dict[str, object] = {"DESCRIPTOR": file}
    for message in file.message_types_by_name.values():
        members[message.name] = message_factory.GetMessageClass(message)
    for enum in file.enum_types_by_name.values():
        members |= {value.name: value.number for value in enum.values}
    return members
