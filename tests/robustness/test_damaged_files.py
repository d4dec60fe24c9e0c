"""A short, seeded run of the fuzzer in tools/fuzz."""

import pytest

from fuzz.campaign import Campaign
from fuzz.readers import READERS


@pytest.mark.parametrize("reader", READERS)
def test_the_only_outcomes_are_a_model_and_a_model_error(reader):
    campaign = Campaign(reader)
    assert {campaign.accepts(seed) for seed in range(1000, 1200)} == {True, False}
