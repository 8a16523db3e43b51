import errno
import json
import shutil

import chex
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest

import gpvae_jax
from gpvae_jax.errors import InputError, StorageError
from gpvae_jax.runs import checkpoints, files


@pytest.fixture
def run(tmp_path):
    for step in (1, 2, 3):
        weights = np.random.default_rng(step).normal(size=5000)
        checkpoints.save(tmp_path, step, {"best": {"w": weights}}, {"note": step})
    return tmp_path


def flip_a_byte(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)


def test_the_two_newest_are_kept(run):
    actual = checkpoints.restore(run, "best")
    assert (checkpoints.list_steps(run), actual.progress, actual.damaged) == (
        [2, 3],
        {"note": 3},
        (),
    )
    np.testing.assert_array_equal(
        actual.arrays["best"]["w"], np.random.default_rng(3).normal(size=5000)
    )


@pytest.mark.parametrize(
    "damage", [flip_a_byte, lambda path: path.write_bytes(b""), lambda path: path.unlink()]
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(run, damage):
    for step in (3, 2):
        written = [path for path in (run / "checkpoints" / str(step)).rglob("*") if path.is_file()]
        damage(max(written, key=lambda path: path.stat().st_size))
        if step == 3:
            actual = checkpoints.restore(run, "best")
            assert (actual.step, actual.damaged) == (2, (3,))
    with pytest.raises(StorageError, match="Every checkpoint"):
        checkpoints.restore(run, "best")


def test_a_full_disk_loses_nothing(run, monkeypatch):
    async def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(ocp.PyTreeCheckpointHandler, "async_save", full)
        with pytest.raises(StorageError, match="No space left"):
            checkpoints.save(run, 4, {"best": {"w": np.ones(3)}}, {})
    assert checkpoints.list_steps(run) == [2, 3]
    checkpoints.save(run, 4, {"best": {"w": np.ones(3)}}, {})
    assert checkpoints.restore(run, "best").step == 4


def test_a_failed_write_leaves_the_old_file(tmp_path):
    files.write_text(tmp_path / "a.txt", "old")
    with (
        pytest.raises(StorageError, match="No space"),
        files.replace_atomically(tmp_path / "a.txt") as draft,
    ):
        draft.write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_later_format_is_refused(table_run, tmp_path):
    shutil.copytree(table_run.path, tmp_path / "run")
    (tmp_path / "run/settings.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(InputError, match="Upgrade"):
        gpvae_jax.load(tmp_path / "run")


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.EMFILE, "Too many open files"),
        ValueError("UNKNOWN: Error opening file: [OS error 24: Too many open files]"),
        MemoryError(),
    ],
)
def test_a_lack_of_resources_is_not_mistaken_for_damage(run, monkeypatch, error):
    def fail(*_):
        raise RuntimeError("Encountered an error while reading") from error

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", fail)
    with pytest.raises(StorageError, match=r"step 3 .*: (Too many open files|Cannot allocate)"):
        checkpoints.restore(run, "best")


def test_checkpoints_that_cannot_be_listed_are_not_reported_as_absent(run, monkeypatch):
    def fail(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="Too many open files"):
        patch.setattr(type(run), "iterdir", fail)
        checkpoints.list_steps(run)


def test_a_checkpoint_that_fails_only_once_is_not_damaged(run, monkeypatch):
    read, errors = checkpoints._read, [FileNotFoundError()]

    def fail_once(*arguments):
        if errors:
            raise errors.pop()
        return read(*arguments)

    monkeypatch.setattr(checkpoints, "_read", fail_once)
    actual = checkpoints.restore(run, "best")
    assert (actual.step, actual.damaged) == (3, ())


def test_keys_empty_arrays_and_bfloat16_survive_a_checkpoint(tmp_path):
    state = {"key": jax.random.key(3), "empty": jnp.zeros((0, 2)), "half": jnp.ones(2, "bfloat16")}
    checkpoints.save(tmp_path, 1, {"state": state}, {})
    arrays = checkpoints.restore(tmp_path, "state").arrays["state"]
    restored = checkpoints.fill_template(jax.eval_shape(lambda: state), arrays)
    assert restored.pop("key") == state.pop("key")
    chex.assert_trees_all_equal(restored, state, strict=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [(None, "lacks"), ({"held_out": 0.3}, r"edited: .*`held_out=0.1` \(not 0.3\)")],
)
def test_edited_settings_are_refused(table_run, tmp_path, changes, message):
    shutil.copytree(table_run.path, tmp_path / "run")
    settings = table_run.settings.model_dump() | changes if changes else {}
    (tmp_path / "run/settings.json").write_text(json.dumps(settings))
    with pytest.raises(StorageError, match=message):
        gpvae_jax.load(tmp_path / "run")
