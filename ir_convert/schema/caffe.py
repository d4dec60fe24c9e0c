"""The messages of proto/caffe.proto."""

from ir_convert.schema import load_schema

globals().update(load_schema("caffe"))
