"""The Python interface: its keywords, callbacks and directories, and what research code needs."""

import dataclasses
import inspect
import io
import json
import pickle
import shutil

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from rich.console import Console

import gpvae_jax
from gpvae_jax.cli import main
from gpvae_jax.distributions import Gaussian
from gpvae_jax.errors import InputError
from gpvae_jax.runs import checkpoints
from gpvae_jax.runs.settings import TrainOptions
from gpvae_jax.workflows import options, progress
from tests.synthetic_data import blobs, factor_table

DATA = factor_table(320, 4, 2)
SPLITS = {"x_train": DATA[:256], "x_valid": DATA[256:288], "x_test": DATA[288:]}
LINEAR = {"method": "vae", "network": "linear", "latent_dim": 2, "epochs": 2, "quiet": True}


@pytest.mark.parametrize(
    ("function", "option_class", "excluded"),
    [
        (gpvae_jax.train, TrainOptions, ()),
        (gpvae_jax.compare, TrainOptions, options.AXES),
        (gpvae_jax.compare, options.CompareOptions, ()),
        (gpvae_jax.evaluate, options.EvaluateOptions, ()),
        (gpvae_jax.encode, options.EncodeOptions, ()),
        (gpvae_jax.reconstruct, options.PosteriorOptions, ()),
        (gpvae_jax.sample, options.SampleOptions, ()),
    ],
)
def test_every_flag_is_a_keyword_with_the_same_default(function, option_class, excluded):
    parameters = inspect.signature(function).parameters
    assert all(each.kind != each.VAR_KEYWORD for each in parameters.values())
    for name, field in option_class.model_fields.items():
        if field.description and name not in excluded:
            expected = gpvae_jax.options.DEFAULT if option_class is TrainOptions else field.default
            assert parameters[name].default == expected, name


def test_an_error_names_the_keyword_and_no_flag(table_run):
    for call, keyword in [
        (lambda: gpvae_jax.train(DATA, None, latent_dim=0), "latent_dim"),
        (lambda: gpvae_jax.compare(DATA, kl_weight=[1, 4]), "vary={'kl_weight'"),
        (lambda: gpvae_jax.evaluate(table_run, fit_steps=99), "fit_steps"),
        (lambda: gpvae_jax.train(DATA, None, group_by="a", split_by="row"), "split_by"),
        (lambda: gpvae_jax.fit_sampler(jax.random.key(0), jnp.sum, 2, batch_size=1), "batch_size"),
    ]:
        with pytest.raises(InputError, match=keyword) as error:
            call()
        assert "--" not in str(error.value)


@pytest.mark.parametrize(
    "mistake",
    [
        {"overwrite": "no"},
        {"on_epoch": []},
        {"on_epoch": lambda: None},
        {"on_progress": True},
        {"prior": Gaussian},
        {"prior": Gaussian(np.zeros(3), np.ones(3))},
        {"optimizer": optax.adam},
        {"kl_weight": optax.linear_schedule},
        {"init_from": 3},
    ],
    ids=lambda mistake: next(iter(mistake)),
)
def test_a_mistake_is_named_before_a_run_is_overwritten(mistake, table_run, tmp_path):
    path = shutil.copytree(table_run.path, tmp_path / "run")
    with pytest.raises(InputError, match=next(iter(mistake))):
        gpvae_jax.train(SPLITS, path, **LINEAR | {"overwrite": True} | mistake)
    assert checkpoints.list_steps(path) == checkpoints.list_steps(table_run.path)


def test_a_settings_file_never_drops_a_custom_component_silently(tmp_path):
    (config := tmp_path / "config.json").write_text('{"own": ["prior", "kl_weight"]}')
    with pytest.raises(InputError, match="custom prior"):
        gpvae_jax.train(SPLITS, None, config=config, kl_weight=1, **LINEAR)
    with pytest.raises(InputError, match="custom kl_weight"):
        gpvae_jax.train(SPLITS, None, config=config, prior=Gaussian.standard(2), **LINEAR)


def test_an_error_in_on_epoch_loses_no_epoch(tmp_path):
    with pytest.raises(ZeroDivisionError):
        gpvae_jax.train(SPLITS, tmp_path, on_epoch=lambda _: 1 / 0, **LINEAR)
    assert len(gpvae_jax.load(tmp_path).progress.history) == 1


def test_none_overrides_a_settings_file(tmp_path):
    (config := tmp_path / "config.json").write_text('{"variance": 2, "seed": 3}')
    settings = gpvae_jax.train(SPLITS, None, config=config, variance=None, **LINEAR).settings
    assert (settings.variance, settings.seed) == (None, 3)


def test_a_run_without_a_directory_writes_nothing_and_equals_a_saved_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = gpvae_jax.train(SPLITS, None, **LINEAR)
    assert run.path is None
    assert not list(tmp_path.iterdir())
    saved = gpvae_jax.train(SPLITS, "run", **LINEAR)
    chex.assert_trees_all_equal(run.model.variables, saved.model.variables)
    expected = gpvae_jax.evaluate(saved, quiet=True)
    assert gpvae_jax.evaluate(pickle.loads(pickle.dumps(run)), quiet=True) == expected
    with pytest.raises(InputError, match="has no directory"):
        gpvae_jax.report(run)
    without_data = dataclasses.replace(run, dataset=None)
    assert gpvae_jax.evaluate(without_data, SPLITS["x_test"], quiet=True) == expected


def test_a_pickle_has_no_data_that_the_run_can_read_again(table_run):
    copy = pickle.loads(pickle.dumps(table_run))
    assert copy.dataset is None
    assert gpvae_jax.evaluate(copy, quiet=True) == gpvae_jax.evaluate(table_run, quiet=True)


def test_overwrite_deletes_only_the_runs_own_files(table_run, tmp_path):
    path = shutil.copytree(table_run.path, tmp_path / "run")
    kept = [path / "notes.txt", path / "checkpoints/notes.txt", path / "my_samples.png"]
    for file in [*kept, path / "samples.png"]:
        file.write_text("text")
    (path / "settings.json").write_text("damaged")
    with pytest.raises(InputError, match="latent_dim"):
        gpvae_jax.train(SPLITS, path, overwrite=True, **LINEAR | {"latent_dim": 0})
    assert (path / "samples.png").exists()
    run = gpvae_jax.train(SPLITS, path, overwrite=True, **LINEAR)
    assert all(file.exists() for file in kept)
    assert not (path / "samples.png").exists()
    assert len((path / "metrics.jsonl").read_text().splitlines()) == 2
    chex.assert_trees_all_equal(gpvae_jax.load(path).model.variables, run.model.variables)
    with pytest.raises(InputError, match="would delete"):
        gpvae_jax.train(SPLITS, path, init_from=path, overwrite=True, quiet=True)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_users_files_with_the_names_of_a_runs_are_never_replaced(tmp_path, overwrite):
    for name in ("settings.json", "data.json"):
        (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="is not a run"):
        gpvae_jax.train(SPLITS, tmp_path, overwrite=overwrite, **LINEAR)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}", "{}"]


def test_on_epoch_gets_flat_numbers_and_the_model():
    logged = []
    changes = {"method": "gpvae", "epochs": 4, "kl_warmup": 2, "learning_rate": 0.06}
    run = gpvae_jax.train(SPLITS, None, on_epoch=logged.append, **LINEAR | changes)
    last = logged[-1]
    assert {type(value) for value in json.loads(json.dumps(last)).values()} == {int, float}
    assert last["valid/iwae"] == last["valid"]["iwae"]["mean"]
    assert last.record == run.progress.history[-1]
    terms = last["train/reconstruction"] - last["train/kl"] - last["train/weight_kl"]
    assert terms == pytest.approx(last["train/elbo"], rel=1e-5)
    assert [each["train/kl_weight"] for each in logged] == [0.5, 1, 1, 1]
    # Two of the eight steps warm up, and the rate then falls by a sixth of its peak in each.
    rates = [each["train/model_learning_rate"] for each in logged]
    assert rates == pytest.approx([0.06, 0.05, 0.03, 0.01])
    best = logged[run.progress.best_epoch - 1].model
    chex.assert_trees_all_equal(best.variables, run.model.variables)


def test_a_kl_schedule_trains_as_the_equal_warm_up_does_and_is_checked_on_resuming(tmp_path):
    settings, schedule = LINEAR | {"epochs": 3}, optax.linear_schedule(0.75, 3, 3)
    scheduled = gpvae_jax.train(SPLITS, tmp_path, kl_weight=schedule, **settings)
    warmed_up = gpvae_jax.train(SPLITS, None, kl_weight=3, kl_warmup=2, **settings)
    losses = [
        [each["train"]["model_loss"] for each in run.progress.history]
        for run in (scheduled, warmed_up)
    ]
    np.testing.assert_allclose(*([each["mean"] for each in curve] for curve in losses), rtol=1e-5)
    assert scheduled.progress.best_epoch > 1
    assert gpvae_jax.load(tmp_path).settings.kl_weight == 3
    with pytest.raises(InputError, match="another kl_weight schedule"):
        gpvae_jax.train(SPLITS, tmp_path, kl_weight=optax.linear_schedule(0, 3, 3), **settings)


@pytest.mark.parametrize("schedule", [lambda step: 1.0 - step, lambda step: min(step, 1)])
def test_an_invalid_kl_schedule_is_refused(schedule):
    with pytest.raises(InputError, match="kl_weight schedule must"):
        gpvae_jax.train(SPLITS, None, kl_weight=schedule, **LINEAR)


def test_progress_goes_to_the_callback_instead_of_the_console(capsys):
    events = []
    gpvae_jax.train(SPLITS, None, on_progress=events.append, **LINEAR | {"quiet": False})
    assert not capsys.readouterr().err
    assert events[0].message.startswith("Training vae")
    states = [(each.completed, each.total, each.is_final) for each in events if each.task]
    assert states == [(0, 4, False), (2, 4, False), (4, 4, False), (4, 4, True)]


def test_a_terminals_bar_is_removed_after_an_error(monkeypatch):
    console = Console(file=io.StringIO(), force_terminal=True)
    monkeypatch.setattr(progress, "Console", lambda **_: console)
    reporter = progress.Reporter.create(None, quiet=False)
    for task in ("First", "Second"):
        with pytest.raises(KeyError), reporter.track(task, 2):
            raise KeyError
        assert task in console.file.getvalue()
        assert console.file.getvalue().count("\x1b[?25l") == console.file.getvalue().count(
            "\x1b[?25h"
        )


def test_decode_is_the_linear_models_affine_map_in_the_datas_units():
    run = gpvae_jax.train(SPLITS, None, **LINEAR)
    layer, codes = run.model.params["decoder"]["network"]["Dense_0"], np.eye(2)
    train = SPLITS["x_train"]
    expected = (codes @ np.asarray(layer["kernel"]) + np.asarray(layer["bias"])) * train.std(axis=0)
    np.testing.assert_allclose(
        gpvae_jax.decode(run, codes), expected + train.mean(axis=0), rtol=1e-5
    )
    np.testing.assert_allclose(gpvae_jax.decode(run, codes[1]), gpvae_jax.decode(run, codes)[1])
    for invalid, cause in [(np.ones((2, 3)), "shape"), ([[0, 0], [np.nan, 0]], "index 1")]:
        with pytest.raises(InputError, match=cause):
            gpvae_jax.decode(run, invalid)


def test_reconstruct_decodes_the_means_of_encode(image_run):
    images = blobs(30, seed=1)
    reconstructions = gpvae_jax.reconstruct(image_run, images, quiet=True)
    means = gpvae_jax.encode(image_run, images, quiet=True)["mean"]
    np.testing.assert_allclose(reconstructions, gpvae_jax.decode(image_run, means), atol=1e-2)
    assert np.mean((reconstructions - images) ** 2) < 0.5 * images.var(axis=0).mean()


@pytest.mark.parametrize("name", ["table_run", "image_run"])
def test_the_encoder_and_decoder_export_with_their_scaling_and_any_batch_size(name, request):
    run = request.getfixturevalue(name)
    data = factor_table(7, 4, 1).astype(np.float32) if name == "table_run" else blobs(7)

    def autoencode(x):
        mean = run.model.posterior(run.prepare(x), jax.random.key(0)).mean
        return run.restore_units(run.model.typical(mean))

    shape = (*jax.export.symbolic_shape("batch"), *data.shape[1:])
    exported = jax.export.export(jax.jit(autoencode))(jax.ShapeDtypeStruct(shape, data.dtype))
    expected = gpvae_jax.reconstruct(run, data, quiet=True)
    for count in (1, 7):
        np.testing.assert_allclose(
            exported.call(data[:count]), expected[:count], rtol=1e-3, atol=1e-2
        )


def test_compare_varies_any_setting_and_extends_an_earlier_comparison(tmp_path, capsys):
    np.savez(data := tmp_path / "x.npz", **SPLITS)
    shared = {"methods": ["vae"], "seeds": [0], "network": "linear", "epochs": 30, "quiet": True}
    shared |= {"latent_dims": [2], "learning_rate": 0.05}
    first, logged = gpvae_jax.compare(data, tmp_path / "out", **shared), []
    vary = {"kl_weight": [1, 50]}
    second = gpvae_jax.compare(data, tmp_path / "out", vary=vary, on_epoch=logged.append, **shared)
    assert {each.settings.kl_weight for each in logged} == {50}
    np.testing.assert_array_equal(second.results[0].bounds, first.results[0].bounds)
    columns = second.columns()
    assert columns["kl_weight"].tolist() == [1, 50]
    run = gpvae_jax.load(tmp_path / "out/runs/vae-d2-seed0")
    posterior = run.model.posterior(run.examples(), None)
    kl = gpvae_jax.losses.gaussian_kl(posterior.mean, posterior.variance).sum(axis=1).mean()
    assert columns["kl"][0] == pytest.approx(float(kl), abs=0.15)
    assert columns["kl"][1] < 0.3 * columns["kl"][0]
    assert "epochs 30" in (tmp_path / "out/table.md").read_text("utf-8")

    flags = (
        "--methods vae --seeds 0 --network linear --epochs 30 --latent-dims 2 --learning-rate 0.05"
    )
    command = ["compare", str(data), "--out", str(tmp_path / "out"), *flags.split(), "--collect"]
    assert main([*command, "--vary", "kl-weight", "50"]) == 0
    assert capsys.readouterr().out.count("\nvae ") == 2


@pytest.mark.usefixtures("without_comparison_reports")
def test_compare_tests_no_difference_between_scores_of_different_data(tmp_path):
    shared = {"methods": ["vae"], "seeds": [0], "network": "linear", "epochs": 1, "quiet": True}
    vary, optimizer = {"held_out": [0.1, 0.2]}, optax.sgd(0.01)
    comparison = gpvae_jax.compare(DATA, tmp_path, vary=vary, optimizer=optimizer, **shared)
    assert comparison.columns()["against_best"].tolist() == ["best", "best"]
    assert len(comparison.results[0].bounds) < len(comparison.results[1].bounds)
