import pytest

import ir_convert


@pytest.fixture(params=["plain", "torch"])
def backend(request):
    if request.param == "torch":
        pytest.importorskip("torch")
    return request.param


@pytest.fixture
def load_cfg(tmp_path):
    """Load a cfg given as words: `[net] batch=2 ... [convolutional] filters=4 ...`."""

    def load(words, dialect="alexeyab"):
        path = tmp_path / "net.cfg"
        path.write_text("\n".join(words.split()) + "\n")
        return ir_convert.load(path, dialect=dialect)

    return load
