"""The child process: answers each line of JSON on its input with one on its output.

It runs as a script in the framework's own Python, which may be as old as 3.6, so it imports
nothing of irconv's and quotes its annotations. Arrays travel in the request's folder.
"""

import builtins
import ctypes
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np

FLOATS = ctypes.POINTER(ctypes.c_float)


class Caffe:
    def __init__(self) -> None:
        self.caffe = __import__("caffe")
        self.version = "Caffe " + getattr(self.caffe, "__version__", "")

    def run(self, inputs: Any, structure: str, weights: str, outputs: Any) -> "dict[str, Any]":
        # A Python layer names a module for Caffe to import, and a model's file must run no code.
        builtins.__import__, usual = refuse_import, builtins.__import__
        try:
            net = self.caffe.Net(structure, self.caffe.TEST)
        finally:
            builtins.__import__ = usual
        if weights:
            net.copy_from(weights)
        for name, array in inputs.items():
            net.blobs[name].reshape(*array.shape)
            net.blobs[name].data[...] = array
        net.forward()
        return {name: blob.data for name, blob in net.blobs.items() if is_asked(name, outputs)}


class OpenCV:
    def __init__(self) -> None:
        self.cv2 = __import__("cv2")
        self.version = "OpenCV " + self.cv2.__version__
        if not hasattr(self.cv2.dnn, "readNetFromDarknet"):
            raise ImportError(self.version + " reads neither Caffe nor darknet")

    def run(
        self, inputs: Any, structure: str, weights: str, outputs: Any, framework: str
    ) -> "dict[str, Any]":
        dnn = self.cv2.dnn
        read = dnn.readNetFromDarknet if framework == "darknet" else dnn.readNetFromCaffe
        net = read(structure, weights)
        net.enableFusion(False)  # a fused layer would report the result of the one after it
        for name, array in inputs.items():
            net.setInput(array, name if len(inputs) > 1 else "")
        names = [name for name in net.getLayerNames() if is_asked(name, outputs)]
        results = net.forwardAndRetrieve(names)
        return {name: results[index][0] for index, name in enumerate(names)}


class Opaque(ctypes.Structure):
    """Room for a `network` of any version, which AlexeyAB's accessors take by value."""

    _fields_ = [("bytes", ctypes.c_char * 2048)]


class Image(ctypes.Structure):
    _fields_ = [("w", ctypes.c_int), ("h", ctypes.c_int), ("c", ctypes.c_int), ("data", FLOATS)]


class Darknet:
    """Reads layers through accessor functions, since the structs change with every build."""

    def __init__(self, library: str) -> None:
        lib = self.lib = ctypes.CDLL(library)
        self.by_value = hasattr(lib, "network_predict_ptr")
        if self.by_value:
            self.version = "alexeyab"
            self.predict, self.output = lib.network_predict_ptr, lib.get_network_output
            self.size = lib.get_network_output_size
            self.load = lib.load_network_custom  # folds weights, as its own programs do
        else:
            self.version = "pjreddie"
            self.predict, self.output = lib.network_predict, lib.network_output
            self.size, self.load = lib.network_outputs, lib.load_network
        self.load.restype = ctypes.c_void_p
        lib.get_network_image_layer.restype = Image
        self.output.restype = FLOATS

    def run(
        self, inputs: Any, structure: str, weights: str, layers: int, outputs: Any, stateful: bool
    ) -> "dict[str, Any]":
        wanted = [index for index in range(layers) if is_asked(f"layer_{index}", outputs)]
        net, samples = None, []
        for sample in inputs["data"]:
            if net is None or stateful:
                clear_and_batch = (0, 1) if self.by_value else (0,)
                files = os.fsencode(structure), os.fsencode(weights)
                net = ctypes.c_void_p(self.load(*files, *clear_and_batch))
            self.predict(net, sample.ctypes.data_as(FLOATS))
            samples.append({index: self.layer(net, index, layers) for index in wanted})
        return {f"layer_{i}": np.stack([sample[i] for sample in samples]) for i in wanted}

    def layer(self, net: Any, index: int, layers: int) -> Any:
        # The accessors give the last layer only. Every fork's `network` starts with its count of
        # layers, so lowering that makes any layer the last.
        count = ctypes.c_int.from_address(net.value)
        if count.value != layers:
            raise ValueError(f"darknet found {count.value} layers, and irconv {layers}")
        count.value = index + 1
        handle = Opaque.from_address(net.value) if self.by_value else net
        values = np.ctypeslib.as_array(self.output(handle), (self.size(handle),)).copy()
        image = self.lib.get_network_image_layer(handle, index)
        count.value = layers
        is_map = image.c * image.h * image.w == values.size
        return values.reshape(image.c, image.h, image.w) if is_map else values


def refuse_import(*_: Any, **__: Any) -> Any:
    raise ImportError("the net has a Python layer, whose code irconv does not run")


def is_asked(name: str, outputs: Any) -> bool:
    return outputs is None or name in outputs


def answer(framework: Any, request: "dict[str, Any]") -> int:
    """Leave the results in the request's folder, and return an exit status."""
    try:
        folder = Path(request["folder"])
        os.chdir(request["directory"])
        with np.load(str(folder / "inputs.npz")) as file:
            inputs = {name: file[f"arr_{index}"] for index, name in enumerate(request["inputs"])}
        results = framework.run(inputs, **request["arguments"])
        np.savez(str(folder / "results.npz"), *results.values())
        (folder / "names.json").write_text(json.dumps(list(results)))
    except Exception as fault:
        sys.stderr.write("".join(traceback.format_exception_only(type(fault), fault)))
        sys.stderr.flush()
        return 1
    return 0


def answer_apart(framework: Any, request: "dict[str, Any]") -> int:
    """`answer` in a fork, so that no net inherits another's leaks or damaged memory."""
    if sys.platform != "linux":
        return answer(framework, request)
    child = os.fork()
    if not child:
        os._exit(answer(framework, request))
    status = os.waitpid(child, 0)[1]
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def main(name: str, *arguments: str) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever the framework prints goes to the log
    here = Path(__file__).resolve().parent
    sys.path[:] = [path for path in sys.path if Path(path).resolve() != here]  # it has a caffe.py
    try:
        framework = {"caffe": Caffe, "darknet": Darknet, "opencv": OpenCV}[name](*arguments)
    except Exception as fault:
        print(json.dumps({"missing": str(fault)}), file=replies)
        return
    print(json.dumps({"version": framework.version}), file=replies)
    for line in sys.stdin:
        print(json.dumps({"status": answer_apart(framework, json.loads(line))}), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
