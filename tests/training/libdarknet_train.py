"""Train in pjreddie's library: LIBRARY CFG WEIGHTS DATA.npz RESULT.weights. Prints the losses."""

import ctypes as c
import json
import sys

import numpy as np

Row = c.POINTER(c.c_float)


class Matrix(c.Structure):
    _fields_ = [("rows", c.c_int), ("cols", c.c_int), ("values", c.POINTER(Row))]


class Data(c.Structure):
    _fields_ = [
        ("size", c.c_int * 2),
        ("x", Matrix),
        ("y", Matrix),
        ("shallow", c.c_int),
        ("unused", c.c_void_p * 2),
    ]


def matrix(array):
    rows = (Row * len(array))(*(row.ctypes.data_as(Row) for row in array))
    return Matrix(len(array), array[0].size, rows)


if __name__ == "__main__":
    library, cfg, weights, data, result = sys.argv[1:]
    darknet = c.CDLL(library)
    darknet.load_network.restype, darknet.train_network.restype = c.c_void_p, c.c_float
    net = c.c_void_p(darknet.load_network(cfg.encode(), weights.encode(), 0))
    arrays = dict(np.load(data))
    losses = [
        darknet.train_network(net, Data(x=matrix(x), y=matrix(truth))) * len(x)
        for x, truth in zip(arrays["x"], arrays["truth"], strict=True)
    ]
    darknet.save_weights(net, result.encode())
    print("\nlosses", json.dumps(losses), flush=True)
