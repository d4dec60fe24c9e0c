"""Write ONNX, in standard ops only."""

from pathlib import Path

from ir_convert.backend import Backend, Runner
from ir_convert.errors import ModelError
from ir_convert.graph import Graph
from ir_convert_backends.onnx.table import TABLE

DEFAULT_OPSET = 13  # the oldest with today's Softmax; OpenCV 5 and TensorRT both read it


def write(graph: Graph, path: Path, *, opset: int = DEFAULT_OPSET, float16: bool = False) -> None:
    from ir_convert_backends.onnx.model import write_model

    write_model(graph, path, opset, float16)


def open_model(path: Path) -> Runner:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    # One run does not win back the time that packing the weights takes.
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    except Exception as fault:  # its errors share no base class
        raise ModelError(f"ONNX Runtime cannot load {path.name}: {fault}") from None
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, dict(inputs)), strict=True))


BACKEND = Backend((".onnx",), write, TABLE, open_model, "ONNX Runtime")
