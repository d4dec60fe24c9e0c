"""Models that came from darknet go back as they came."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from ir_convert import ModelError, Session, load, save
from ir_convert.passes.fold_batch_norm import fold_batch_norm

pytestmark = pytest.mark.filterwarnings("ignore::ir_convert.errors.ModelWarning")

NET = "[net] width=6 height=4 channels=4 momentum=0.8 "
CONV = "[convolutional] filters=4 size=3 pad=1 batch_normalize=1 activation=leaky "
HEADERS = {
    "0.1.0": struct.pack("<3iI", 0, 1, 0, 77),
    "0.2.0": struct.pack("<3iQ", 0, 2, 0, 2**40),
    "0.2.5": struct.pack("<3iQ", 0, 2, 5, 77),
    "2015": struct.pack("<3fI", 0.001, 0.9, 0.0005, 77),
}
CONV_SIZE = 4 * 4 + 4 * 4 * 9


@pytest.fixture
def source(tmp_path):
    def write(cfg, count, header="0.2.0"):
        paths = tmp_path / "in.cfg", tmp_path / "in.weights"
        paths[0].write_text((NET + cfg).replace(" ", "\n"))
        numbers = np.random.default_rng(0).uniform(0, 1, count) ** 6
        paths[1].write_bytes(HEADERS[header] + numbers.astype("<f4").tobytes())
        return paths

    return write


def written(graph, folder):
    save(graph, folder / "out" / "my net.cfg")
    return folder / "out" / "my net.cfg", folder / "out" / "my net.weights"


def assert_same_results(graph, paths):
    x = np.random.default_rng(1).normal(size=(2, *graph.inputs["data"][1:]))
    found = Session(load(*paths, outputs=list(graph.outputs)), backend="plain").run(x)
    for name, expected in Session(graph, backend="plain").run(x).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("header", HEADERS)
def test_weights_come_back_byte_for_byte_through_the_ir(header, source, tmp_path):
    dead_end = f"{CONV}[route] layers=0 "
    cfg = f"{CONV}flipped=1 {dead_end}[connected] output=3 batch_normalize=1 [softmax]"
    paths = source(cfg, 2 * CONV_SIZE + 3 * 4 + 3 * 96, header)
    save(load(*paths), tmp_path / "ir.pb")
    cfg_path, weights = written(load(tmp_path / "ir.pb"), tmp_path)
    assert weights.read_bytes() == paths[1].read_bytes()
    assert "momentum=0.8" in cfg_path.read_text()


def test_shared_weights_are_stored_once(source, tmp_path):
    paths = source(f"{CONV}{CONV}share_index=0", CONV_SIZE)
    assert written(load(*paths), tmp_path)[1].read_bytes() == paths[1].read_bytes()


def test_seen_and_size_come_from_the_graph(source, tmp_path):
    graph = load(*source(CONV, CONV_SIZE), input_shapes={"data": (1, 4, 10, 12)})
    metadata = {"darknet": graph.metadata["darknet"] | {"seen": 640}}
    back = load(*written(replace(graph, metadata=metadata), tmp_path))
    assert (back.metadata["darknet"]["seen"], back.inputs["data"]) == (640, (1, 4, 10, 12))


def test_a_cut_keeps_the_numbering(source, tmp_path):
    graph = load(
        *source(f"{CONV}{CONV}[route] layers=0 {CONV}", 3 * CONV_SIZE), outputs=["layer_3"]
    )
    paths = written(graph, tmp_path)
    assert paths[1].stat().st_size == 20 + 4 * 2 * CONV_SIZE
    assert_same_results(graph, paths)


@pytest.mark.parametrize(
    ("cfg", "count", "header", "options"),
    [
        (CONV, CONV_SIZE, "0.2.0", {"dialect": "alexeyab"}),
        (f"{CONV}dilation=2", CONV_SIZE, "0.2.5", {"dialect": "pjreddie"}),
        (f"{CONV}[activation] activation=gelu", CONV_SIZE, "0.2.0", {"outputs": ["layer_0"]}),
        ("[reorg] stride=2", 0, "0.2.5", {"readings": {"reorg": "space-to-depth"}}),
        (f"{CONV}[reorg] stride=2", CONV_SIZE, "0.2.0", {"readings": {"reorg": "space-to-depth"}}),
        ("[batchnorm]", 3 * 4, "0.2.5", {}),
        (f"{CONV}{CONV}dontload=1", CONV_SIZE, "0.2.0", {"seed": 5}),
        (f"{CONV}[route] layers=-1 {CONV}", 2 * CONV_SIZE, "0.2.0", {}),
    ],
)
def test_choices_made_in_reading_need_no_repeating(cfg, count, header, options, source, tmp_path):
    graph = load(*source(cfg, count, header), **options)
    assert_same_results(graph, written(graph, tmp_path))


def test_a_changed_node_is_not_written_as_its_old_section(source, tmp_path):
    graph = load(*source(CONV, CONV_SIZE))
    *others, leaky = graph.nodes
    graph = replace(graph, nodes=(*others, replace(leaky, op="Tanh", attrs={})))
    paths = written(graph, tmp_path)
    assert "activation=tanh" in paths[0].read_text()
    assert_same_results(graph, paths)


def test_folding_keeps_numbering_and_the_settings_of_heads(source, tmp_path):
    head = "[convolutional] filters=6 activation=linear [yolo] classes=1 anchors=3,4 jitter=.3"
    cfg = f"{CONV}[route] layers=-1 {CONV}[shortcut] from=0 {head}"
    graph = fold_batch_norm(load(*source(cfg, 2 * CONV_SIZE + 30)))
    paths = written(graph, tmp_path)
    assert "batch_normalize" not in paths[0].read_text()
    assert "jitter=.3" in paths[0].read_text()
    assert_same_results(graph, paths)


def test_a_tree_is_written_beside_the_cfg(source, tmp_path):
    (tmp_path / "kinds.tree").write_text("a -1\nb -1\nc 0\nd 0\n")
    graph = load(*source("[avgpool] [softmax] tree=kinds.tree", 0))
    paths = written(graph, tmp_path)
    assert (paths[0].parent / "my_net.tree").exists()
    assert_same_results(graph, paths)


@pytest.mark.parametrize("facts", [{"seen": "many"}, {"version": [0, 2]}, {"net": []}])
def test_damaged_metadata_is_a_fault(facts, source, tmp_path):
    graph = load(*source(CONV, CONV_SIZE))
    with pytest.raises(ModelError, match="metadata"):
        written(replace(graph, metadata={"darknet": graph.metadata["darknet"] | facts}), tmp_path)


def test_verifying_does_not_ask_darknet_what_it_is_known_to_get_wrong(source, tmp_path):
    graph = load(*source("[convolutional] filters=2 size=1 stride=2", 2 + 2 * 4))
    report = save(graph, tmp_path / "out.cfg", verify=True).report
    assert "irconv's own reader" in report
    assert "not run in darknet" in report
