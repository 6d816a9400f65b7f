"""Protocols from protoc's descriptor sets, which `make proto` writes."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def load_protocol(descriptor_set: Path) -> tuple[Any, SimpleNamespace]:
    """Return the protocol's services and its message classes, both by name.

    They get a separate descriptor pool. In protobuf's default pool, they could conflict with
    another package's copy of the protocol, such as RLlib's copy of the Footsies one.
    """
    (file,) = descriptor_pb2.FileDescriptorSet.FromString(descriptor_set.read_bytes()).file
    protocol = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    classes = {
        name: message_factory.GetMessageClass(descriptor)
        for name, descriptor in protocol.message_types_by_name.items()
    }
    return protocol.services_by_name, SimpleNamespace(**classes)
