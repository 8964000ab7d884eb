"""SameDiff's FlatBuffers files."""

from dl4py.formats.flatbuffers.reader import read, read_stages
from dl4py.formats.flatbuffers.tables import could_start
from dl4py.formats.flatbuffers.writer import write

__all__ = ["could_start", "read", "read_stages", "write"]
