import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from binmetrics_spark.counts.binning import joining_level, score_keys
from tests.counts.strategies import ANY_SCORES, seeded

KEYS = st.integers(-(2**63), 2**63 - 1)


@seeded(200)
@given(st.lists(ANY_SCORES, min_size=2))
def test_keys_never_reverse_the_order(scores):
    keys = score_keys(np.sort(scores)).tolist()
    assert keys == sorted(keys)


def test_neighbouring_floats_keep_apart_where_the_mapping_changes():
    for seam in (-1.0, 0.0, 0.5, 1.0, 2.0, 1e290):
        around = np.array([np.nextafter(seam, -np.inf), seam, np.nextafter(seam, np.inf)])
        assert (np.diff(score_keys(around)) > 0).all(), seam


def test_both_zeros_share_a_key():
    assert score_keys(np.array([0.0, -0.0])).tolist() == [0, 0]


def test_both_tails_are_equally_fine():
    gaps = 2.0 ** -np.arange(2, 50)
    assert (np.diff(score_keys(gaps)) == -np.diff(score_keys(1 - gaps))).all()


def test_keys_are_those_that_stored_counts_were_cut_along():
    keys = score_keys(np.array([-1.0, 0.25, 0.5, 0.75, 1.0, 2.0]))
    assert keys.tolist() == [exponent << 52 for exponent in (-1023, 1021, 1022, 1023, 1075, 1076)]


@seeded(200)
@given(KEYS, KEYS)
@example(0, 2**62 - 1)
@example(-1, 0)
def test_joining_level_is_the_highest_differing_bit(left, right):
    assert joining_level(np.array([left]), np.array([right])) == ((left ^ right) % 2**64).bit_length()
