import io
import pickle
import zipfile

import numpy as np
import pytest
from scipy import sparse

from gpvae_jax.data.hashing import digest_source
from gpvae_jax.data.readers import read
from gpvae_jax.data.source import gather
from gpvae_jax.errors import InputError

X = np.arange(600.0).reshape(100, 6)


def to_bytes(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "contents", "sizes"),
    [
        ("a.npy", to_bytes(np.save, X), {"all": 100}),
        ("A.NPY", to_bytes(np.save, np.asfortranarray(X, ">f4")), {"all": 100}),
        ("a.npz", to_bytes(np.savez, X), {"all": 100}),
        ("a.npz", to_bytes(np.savez_compressed, X=X, y=np.array([{}])), {"all": 100}),
        (
            "a.npz",
            to_bytes(np.savez, X_train=X, x_val=X[:2], x_test=X[:3]),
            {"train": 100, "valid": 2, "test": 3},
        ),
    ],
    ids=range(5),
)
def test_array_files_are_read_in_common_formats(tmp_path, name, contents, sizes):
    (tmp_path / name).write_bytes(contents)
    splits = read(tmp_path / name).splits
    assert {name: len(rows) for name, rows in splits.items()} == sizes
    np.testing.assert_array_equal(max(splits.values(), key=len), X)


INVALID_FILES = {
    "empty.npy": (b"", "empty, truncated"),
    "partial.npy": (to_bytes(np.save, X)[:500], "truncated"),
    "partial.npz": (to_bytes(np.savez, x=X)[:500], "truncated"),
    "page.npz": (b"\n<!DOCTYPE html><title>404</title>", "web page"),
    "text.npy": (b"1,2,3\n4,5,6\n", "not a NumPy file"),
    "pickle.npy": (pickle.dumps(X), "pickle"),
    "objects.npy": (to_bytes(np.save, np.array([{}, []], object)), "Python objects"),
    "objects.npz": (to_bytes(np.savez, x=np.array([{}, []], object)), "Python objects"),
    "words.npy": (to_bytes(np.save, np.array(["a"])), "real numbers"),
    "none.npy": (to_bytes(np.save, X[:0]), "no examples"),
    "two.npz": (to_bytes(np.savez, a=X, b=X), "a, b.*x_train"),
    "huge.npy": (to_bytes(np.save, np.zeros((1, 2**22 + 1), bool)), "limit"),
    "nan.npy": (
        to_bytes(np.save, np.where(X == 21, np.nan, X)[:, None]),
        r"nan at index \[3, 0, 3\]",
    ),
    "inf.npz": (
        to_bytes(np.savez, x_train=X, x_test=np.where(X == 7, np.inf, X)),
        r"test split.*inf at index \[1, 1\]",
    ),
    "data.mat": (b"MATLAB", "unsupported format"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_an_invalid_file_is_named_with_the_cause(tmp_path, name):
    contents, cause = INVALID_FILES[name]
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(InputError, match=cause) as caught:
        digest_source(read(tmp_path / name))
    assert name in str(caught.value)
    assert "\n" not in str(caught.value)


def test_ragged_lists_and_missing_files_are_rejected(tmp_path):
    with pytest.raises(InputError, match="unequal shapes"):
        read([[1, 2], [3]])
    with pytest.raises(InputError, match="no file"):
        read(tmp_path / "missing.npz")


@pytest.mark.parametrize(
    ("arrays", "sizes", "unused"),
    [
        ({"X": X, "X_test": X[:3], "y": X[:, 0]}, {"train": 100, "test": 3}, "'y'"),
        ({"x": X[:1], "x_train": X}, {"train": 100}, "'x'"),
        ({"labels": X, "images": X}, {"all": 100}, "'labels'"),
        ({"arr_0": X, "arr_1": X[:, 0]}, {"all": 100}, "'arr_1'"),
        ({"spectra": X, "targets": X}, {"all": 100}, "'targets'"),
        (
            {"val_images": X[:2], "train_images": X, "train_labels": X, "test_images": X[:3]},
            {"train": 100, "valid": 2, "test": 3},
            "'train_labels'",
        ),
    ],
)
def test_examples_are_found_by_name_and_unused_arrays_are_named(tmp_path, arrays, sizes, unused):
    np.savez(tmp_path / "a.npz", **arrays)
    for data in (tmp_path / "a.npz", arrays):
        source = read(data)
        assert {name: len(rows) for name, rows in source.splits.items()} == sizes
        assert source.notes == (f"Arrays that are not used: {unused}.",)


@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_matrices_and_their_files_read_as_dense_arrays(tmp_path, convert):
    dense = X * (X % 7 == 0)
    sparse.save_npz(tmp_path / "a.npz", convert(dense))
    for data in (convert(dense), tmp_path / "a.npz", {"x": convert(dense)}):
        np.testing.assert_array_equal(gather(read(data).splits["all"]), dense)


@pytest.mark.parametrize("shape", [(10**18, 10**18), (10**6, 10**6), (0, 10**30), (-1, 2), (9, 2)])
def test_a_header_that_declares_more_than_the_file_holds_is_truncated(tmp_path, shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    contents = to_bytes(np.lib.format.write_array_header_1_0, header) + bytes(64)
    (tmp_path / "a.npy").write_bytes(contents)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", contents)
    for name in ("a.npy", "a.npz"):
        with pytest.raises(InputError, match="is truncated"):
            read(tmp_path / name)


def test_masked_values_are_missing():
    assert (np.isnan(read(np.ma.masked_equal(X, 7)).splits["all"]) == (X == 7)).all()
