"""A short, seeded run of the fuzzer in tools/fuzz."""

import pytest

from fuzz.campaign import Campaign
from fuzz.readers import READERS
from ir_convert import ModelError, load
from ir_convert.training.data.layout import Layout


@pytest.mark.parametrize("reader", READERS)
def test_the_only_outcomes_are_a_model_and_a_model_error(reader):
    campaign = Campaign(reader)
    assert {campaign.accepts(seed) for seed in range(1000, 1200)} == {True, False}


def test_too_many_initial_statistics_are_refused_at_their_layer(tmp_path):
    (tmp_path / "net.prototxt").write_text(
        'input: "x" input_shape { dim: [1, 2147483647] }\n'
        'layer { name: "norm" type: "BatchNorm" bottom: "x" top: "y" }'
    )
    with pytest.raises(ModelError, match=r"layer 'norm'.* initial weights; the limit"):
        load(tmp_path / "net.prototxt")


def test_a_stray_separator_does_not_make_the_whole_disk_a_dataset(tmp_path):
    (tmp_path / "set.data").write_text("train = \\\n")
    with pytest.raises(ModelError, match=r"set\.data:1: .* whole disk"):
        Layout.read(tmp_path / "set.data").file("train")
