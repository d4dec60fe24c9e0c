"""Sizes past which a model is refused, before anything is allocated for it."""

MAX_TEXT_BYTES = 64 << 20
MAX_NESTING = 64
MAX_NODES = 1_000_000
MAX_RANK = 32
MAX_ELEMENTS = 2**31 - 1  # Caffe and darknet both count a tensor's elements in a C int
MAX_PROTOBUF_BYTES = 2**31 - 1
MAX_FRESH = 2**29  # initial weights drawn for a model that comes without its own: 2 GB
