import hashlib
import struct

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies

from gpvae_jax.data import splits
from gpvae_jax.data.hashing import digest_source
from gpvae_jax.data.readers import read
from gpvae_jax.data.source import ReadOptions, gather
from gpvae_jax.data.splits import TEST, TRAIN, VALID, Assignment
from gpvae_jax.errors import InputError
from tests.synthetic_data import blobs, factor_table

TABLE = factor_table(2000, 3)


def make_assignment(data, rule="content", held_out=0.1, ancestors=None, group_by=None):
    source = read(data, ReadOptions(group_by=group_by))
    hashes = digest_source(source).hashes
    return Assignment(hashes, splits.assign_splits(source, hashes, rule, held_out, ancestors))


@given(
    strategies.integers(3, 300),
    strategies.floats(0.01, 0.5),
    strategies.sampled_from(["content", "row", "end"]),
)
def test_splits_are_disjoint_complete_and_never_empty(count, held_out, rule):
    data = np.arange(count) + 2
    parts = splits.apply_labels({"all": data}, make_assignment(data, rule, held_out).labels)
    parts = [gather(rows) for rows in parts.values()]
    assert min(map(len, parts)) >= 1
    np.testing.assert_array_equal(np.sort(np.concatenate(parts)), data)


def test_the_split_fractions_follow_held_out():
    fractions = np.bincount(make_assignment(factor_table(20_000, 2), held_out=0.2).labels) / 20_000
    np.testing.assert_allclose(fractions, [0.64, 0.16, 0.2], atol=0.01)


def test_a_row_keeps_its_split_at_any_index_and_beside_any_rows():
    subset = np.random.default_rng(0).permutation(len(TABLE))[:1500]
    np.testing.assert_array_equal(
        make_assignment(TABLE[subset]).labels, make_assignment(TABLE).labels[subset]
    )


def test_identical_examples_share_a_split_unless_split_by_row():
    repeated = TABLE[:100].repeat(40, axis=0)
    assert not np.ptp(make_assignment(repeated).labels.reshape(100, 40), axis=1).any()
    assert np.ptp(make_assignment(repeated, "row").labels.reshape(100, 40), axis=1).all()


@pytest.mark.parametrize("value", range(30))
def test_an_example_that_is_half_the_data_is_never_held_out(value):
    data = np.concatenate([np.full((100, 3), value), TABLE[:100]])
    assert make_assignment(data).labels[0] == TRAIN


def test_the_hash_ignores_how_an_example_is_stored():
    images = np.stack([blobs(20), blobs(20, seed=1), blobs(20, seed=2)], axis=-1)
    forms = images.astype(">i4"), images / np.float32(255), images.transpose(0, 3, 1, 2) / 255
    for form in forms:
        np.testing.assert_array_equal(make_assignment(form).hashes, make_assignment(images).hashes)
    for form in (TABLE.astype(np.float32), np.nextafter(TABLE, 0), np.asfortranarray(TABLE)):
        np.testing.assert_array_equal(make_assignment(form).hashes, make_assignment(TABLE).hashes)
    assert len(set(make_assignment(1.7e9 + np.arange(50.0)).hashes)) == 50


def test_saved_hashes_and_format_1_splits_never_change():
    digest = hashlib.sha256(struct.pack("<2f", 2.5, 0)).digest()
    hashes = digest_source(read(np.array([[2.5, -0.0]]))).hashes
    assert hashes.tolist() == [int.from_bytes(digest[:8], "little")]
    labels = make_assignment(np.arange(30), "row").labels
    assert [np.flatnonzero(labels == each).tolist() for each in (TEST, VALID)] == [
        [7, 18, 25],
        [8, 20],
    ]


def test_stored_splits_are_kept():
    labels = make_assignment({"x_test": TABLE[:7], "x_train": TABLE[7:]}).labels
    assert set(labels[:-7]) == {TRAIN, VALID}
    assert set(labels[-7:]) == {TEST}


def test_the_end_is_held_out_in_order():
    assert (
        make_assignment(TABLE[:100], "end").labels.tolist()
        == [TRAIN] * 81 + [VALID] * 9 + [TEST] * 10
    )


def test_groups_stay_whole_and_are_not_modelled():
    patients = np.random.default_rng(0).integers(0, 12, len(TABLE))
    frame = pd.DataFrame(TABLE, columns=list("abc")).assign(patient=patients)
    assert read(frame, ReadOptions(group_by="patient")).columns == ("a", "b", "c")
    labels = make_assignment(frame, group_by="patient").labels
    assert len(set(zip(patients, labels, strict=True))) == 12
    assert set(labels) == {TRAIN, VALID, TEST}
    from_arrays = make_assignment({"x": TABLE, "patient": patients * 1.0}, group_by="patient")
    np.testing.assert_array_equal(from_arrays.labels, labels)


@pytest.mark.parametrize("parent_rule", ["content", "row", "end"])
@pytest.mark.parametrize("rule", ["content", "row"])
def test_examples_keep_the_splits_of_an_earlier_run(parent_rule, rule):
    parent = make_assignment(TABLE[:1500], parent_rule)
    child = make_assignment(TABLE[1:], rule, ancestors=parent)
    np.testing.assert_array_equal(child.labels[:1499], parent.labels[1:])


def test_a_later_end_replaces_an_earlier_one():
    child = make_assignment(TABLE, "end", ancestors=make_assignment(TABLE[:1000], "end"))
    np.testing.assert_array_equal(child.labels, make_assignment(TABLE, "end").labels)


def test_examples_that_only_a_grandparent_saw_keep_their_splits():
    grandparent = make_assignment(TABLE[:1000], "row")
    parent = make_assignment(TABLE[1000:], ancestors=grandparent).extend(grandparent)
    np.testing.assert_array_equal(
        make_assignment(TABLE, ancestors=parent).labels[:1000], grandparent.labels
    )


def test_too_few_distinct_or_unseen_examples_are_rejected():
    with pytest.raises(InputError, match=r"2 distinct examples.*at least 3, or `split_by='row'`"):
        make_assignment(np.arange(2).repeat(50))
    parent = make_assignment(TABLE)
    with pytest.raises(InputError, match="leaves no test split"):
        make_assignment(TABLE[parent.labels == TRAIN], ancestors=parent)


@pytest.mark.parametrize("edited_rows", [slice(None), slice(50, 900, 3)])
def test_edited_rows_keep_their_splits(edited_rows):
    parent, data = make_assignment(TABLE), TABLE.copy()
    data[edited_rows] *= 1.001
    kept = np.arange(edited_rows.start is not None, len(TABLE))  # The first row may go too.
    data = np.concatenate([data[kept], TABLE[:9] + 1])
    edited = splits.match_edited_examples(make_assignment(data).hashes, parent)
    assert len(edited.hashes) == len(TABLE[edited_rows])
    child = make_assignment(data, ancestors=edited.extend(parent))
    np.testing.assert_array_equal(child.labels[:-9], parent.labels[kept])
