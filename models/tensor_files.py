"""Safetensors files with versioned JSON metadata. Reading runs no pickle and imports nothing."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from footsiesgym.errors import InputError
from footsiesgym.utils.files import write_atomically
from footsiesgym.utils.validation import to_dict, validate_config

SUFFIX = ".safetensors"
Tensors = dict[str, torch.Tensor]


class CorruptFileError(InputError):
    """The file at `path` is truncated, altered or of the wrong kind, as `cause` describes."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is corrupt ({cause}). Use another snapshot or copy.")


@dataclasses.dataclass(frozen=True)
class TensorFormat[Metadata]:
    """A file format that consists of named tensors and a versioned JSON header."""

    kind: str  # its name in error messages, such as "an agent file"
    key: str  # the key of the JSON header in the safetensors metadata
    schema: type[Metadata]  # the header's dataclass
    version: int

    def write(self, path: Path, metadata: Any, tensors: Tensors) -> None:
        """Write `tensors` and `metadata`, an instance of `schema`, to `path` atomically."""
        values = {"format_version": self.version, **to_dict(metadata)}
        write_atomically(
            path, safetensors.torch.save(tensors, {self.key: json.dumps(values, default=to_dict)})
        )

    def read(self, path: Path) -> tuple[Metadata, Tensors]:
        """Return the validated metadata and the tensors in `path`.

        Raises:
            CorruptFileError: the file is not valid in this format.
            InputError: the file has a later format version.
        """
        try:
            with safetensors.safe_open(path, framework="pt") as file:
                metadata = self._parse_metadata(path, file.metadata() or {})
                return metadata, {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise CorruptFileError(path, error) from None

    def _parse_metadata(self, path: Path, header: dict[str, str]) -> Metadata:
        if self.key not in header:
            raise CorruptFileError(path, f"or it is not {self.kind}")
        try:
            values = dict(json.loads(header[self.key]))
            if not (version := values.pop("format_version")) > self.version:
                return validate_config(self.schema, values)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise CorruptFileError(path, f"its metadata is unreadable: {error}") from None
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {self.version}. "
            "Upgrade footsiesgym."
        )


def compute_digest(tensors: Mapping[str, torch.Tensor], **metadata: Any) -> str:
    """Return the SHA-256 hex digest of `tensors` and of the JSON-serializable `metadata`.

    Stored files and results contain this digest, so it must never change for them: declare any
    field that is added later as `optional`.
    """
    keys = sorted(tensors)
    layout = [[key, str(tensors[key].dtype), list(tensors[key].shape)] for key in keys]
    description = json.dumps(metadata | {"tensors": layout}, sort_keys=True, default=to_dict)
    digest = hashlib.sha256(description.encode())
    for key in keys:
        digest.update(tensors[key].reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
