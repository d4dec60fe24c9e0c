"""The messages of proto/graph.proto."""

from ir_convert.schema import load_schema

globals().update(load_schema("graph"))
