"""Write MMdnn's channels-last IR, from which MMdnn's own tools generate code."""

from ir_convert.backend import Backend
from ir_convert_backends.mmdnn.model import read_back, write_model
from ir_convert_backends.mmdnn.table import TABLE

BACKEND = Backend((".pb", ".json", ".npy"), write_model, TABLE, read_back, "irconv's MMdnn reader")
