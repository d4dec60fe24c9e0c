"""The viewer: its layout, its histograms, and the page in a real browser."""

import ast
import itertools
import shutil

import numpy as np
import pytest

from ir_convert import GraphBuilder, load, ops, save
from ir_convert.diagnostics import view
from ir_convert.diagnostics.viewer.content import describe_model
from ir_convert.diagnostics.viewer.histogram import histogram
from ir_convert.diagnostics.viewer.layout import BOX, lay_out
from ir_convert.source import import_source

HOSTILE = ["</script><b>", '"""; import os', "<img src=x onerror=alert(1)>", "<!--<script>$model"]
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium")
    with playwright.sync_playwright() as driver:
        flags = [*QUIET.split(), "--disable-component-update"]
        yield driver.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def visit(browser):
    """Open a file offline. Any error, dialog or request beyond the file fails the test."""
    page, events = browser.new_page(offline=True, viewport={"width": 1300, "height": 700}), []
    for event in ("console", "dialog", "pageerror"):
        page.on(event, lambda what: events.append(what))
    page.on("request", lambda request: request.is_navigation_request() or events.append(request))
    yield lambda path: page.goto(path.as_uri()) and page
    page.close()
    assert events == []


def hostile_model():
    builder = GraphBuilder()
    x = builder.input(HOSTILE[0] + "in", (None, 2))
    for name in HOSTILE:
        with builder.layer(name):
            x = builder.name(ops.dense(x, builder.parameter(name + ".w", np.eye(2) * 2)), name)
    return builder.build(x, {"name": HOSTILE[0]})


def test_hostile_names_are_text_in_the_page(visit, tmp_path):
    view(hostile_model(), tmp_path / "model.html")
    page = visit(tmp_path / "model.html")
    assert page.locator(".box .name").all_inner_texts()[1:] == HOSTILE
    for index, name in enumerate(HOSTILE, 1):
        page.locator(".box").nth(index).click()
        assert page.inner_text("h2") == name
    assert page.title().startswith(HOSTILE[0])
    assert page.locator("b, img").count() == 0 and page.locator("script").count() == 2


@pytest.mark.parametrize("to", ["numpy", "pytorch", "keras"])
def test_hostile_names_are_text_in_generated_source(tmp_path, to):
    path = tmp_path / "model.py"
    save(hostile_model(), path, to)
    tree = ast.parse(path.read_text())
    assert "os" not in {node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
    assert HOSTILE[-1] in {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    if to == "numpy":
        assert import_source(path.read_text(), path).load()([[1, 2]]).tolist() == [[16, 32]]


def test_search_click_pan_and_zoom(irconv, visit, darknet_files, tmp_path):
    assert irconv("view", *darknet_files, "-o", tmp_path / "net.html").exit_code == 0
    page = visit(tmp_path / "net.html")
    assert "pjreddie, since" in page.inner_text("aside")
    page.keyboard.press("/")
    page.keyboard.type("convol")
    assert page.locator("#list .row:visible").count() == page.locator(".box.found").count() == 4
    page.keyboard.press("Enter")
    assert page.inner_text("h2") == "layer_1"
    assert "net.cfg:13" in page.inner_text("aside") and "filters=4" in page.inner_text("pre")
    assert page.locator("figure svg").count() == 5

    box = page.locator(".box.selected")
    before = box.bounding_box()
    page.mouse.move(before["x"] + 20, before["y"] + 20)
    page.mouse.down()
    page.mouse.move(before["x"] - 30, before["y"] + 90, steps=3)
    page.mouse.up()
    moved = box.bounding_box()
    assert (moved["x"] - before["x"], moved["y"] - before["y"]) == pytest.approx((-50, 70), abs=2)
    page.click("#in")
    assert box.bounding_box()["width"] == pytest.approx(before["width"] * 1.25, abs=1)
    page.click(".box:has-text('layer_2')")
    assert page.inner_text("h2") == "layer_2"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r\r\n", "\r"])
def test_a_layer_is_quoted_whatever_ends_the_lines(tmp_path, ending):
    cfg = tmp_path / "net.cfg"
    cfg.write_bytes(ending.join(["[net]", "inputs=2", "[connected]", "output=3"]).encode())
    layer = describe_model(load(cfg), [cfg])["layers"][-1]
    assert (layer["line"], layer["quote"]) == (3, "[connected]\noutput=3")


def test_the_page_does_not_replace_the_model(irconv, darknet_files):
    result = irconv("view", *darknet_files, "-o", darknet_files[0])
    assert result.exit_code == 1 and darknet_files[0].read_text().startswith("[net]")


@pytest.mark.parametrize(
    "edges",
    [
        [(i, i + 1) for i in range(1500)] + [(i, i + 3) for i in range(0, 1497, 3)],
        list(itertools.combinations(range(40), 2)),
    ],
    ids=["deep", "dense"],
)
def test_every_edge_is_drawn_and_leads_down(edges):
    layout = lay_out(max(head for _, head in edges) + 1, edges)
    assert len(set(layout.paths)) == len(edges)
    assert all(layout.centres[b][1] - layout.centres[a][1] > BOX[1] for a, b in edges)


def test_histograms_match_numpy_and_survive_odd_values():
    values = np.random.default_rng(0).normal(size=5000).astype(np.float32)
    found = histogram(np.append(values, np.float32([np.nan, np.inf])))
    assert found["counts"] == np.histogram(values.astype(float), 48)[0].tolist()
    assert (found["notFinite"], found["deviation"]) == (2, pytest.approx(values.std()))
    assert sum(histogram(np.float32([3e38, -3e38]))["counts"]) == 2
    assert histogram(np.float32([7, 7]))["mean"] == 7
    assert histogram(np.float32([np.nan])) == {"notFinite": 1}
