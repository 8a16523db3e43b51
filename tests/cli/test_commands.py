import json

import numpy as np
import pytest

from gpvae_jax.cli import main
from gpvae_jax.cli.flags import rewrite_as_flags


def test_evaluate_prints_one_object_and_the_same_every_time(table_run, capsys):
    outputs = []
    for _ in range(2):
        assert main(["evaluate", str(table_run.path), "--samples", "7", "--json"]) == 0
        outputs.append(capsys.readouterr().out)
    figures = json.loads(outputs[0])
    assert outputs[0] == outputs[1]
    assert figures["examples"] == table_run.description.sizes["test"]
    assert list(figures["iwae"].items())[2:] == [("kind", "lower bound"), ("samples", 7)]


def test_encode_and_sample_write_their_files(image_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["encode", str(image_run.path), image_run.settings.data, "--samples", "2"]) == 0
    assert main(["sample", str(image_run.path), "--out", "new/x.NPY", "--count", "3"]) == 0
    with np.load("codes.npz") as codes:
        assert codes["split"].tolist() == ["train"] * 200 + ["test"] * 30
        assert codes["mean"].shape == codes["std"].shape == (230, 3)
    assert np.load("new/x.NPY").shape == (3, 13, 15)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "required: COMMAND"),
        ("train --epoch 3", "unrecognized arguments: --epoch. See gpvae train --help"),
        ("evaluate RUN --chains 2", "no effect without --ais"),
        ("train --epochs 0", "--epochs cannot be 0"),
        ("train --epochs many", "--epochs cannot be many"),
        ("train --learning-rate nan", "--learning-rate cannot be nan"),
        ("train --latent-dim 1000000", "less than or equal to 4096"),
        ("train --method iaf:0", "flows of method iaf"),
        ("train --network rnn", "invalid choice"),
        ("train missing.npz", "no file or directory missing.npz"),
        ("train --config missing.json", "Cannot read missing.json"),
        ("train --likelihood poisson", "needs whole numbers"),
        ("train --layout table --network conv", "needs images"),
        ("train --likelihood bernoulli --variance 1", "--variance needs --likelihood gaussian"),
        ("train --drop age", "no named columns"),
        ("train --resize 4 4", "--resize is for"),
        ("train --init-from nowhere", "nowhere is not a run"),
        ("train --processes 2", "need --distributed"),
        (
            "train --method avb:width=8192,bases=256 --latent-dim 4096 --encoder-width 16",
            "GB of memory",
        ),
        ("compare --methods vae nonsense", "no method 'nonsense'"),
        ("train --out gs://bucket/run", "is a URL"),
        ("train s3://bucket/x.npy", "is a URL"),
        ("sample RUN --out gs://bucket/x.npy", "is a URL"),
        ("train --encoding hex", "not a text encoding"),
        ("train --pixel-range 9 2", "LOW below HIGH"),
        ("train --group-by patient", "no column or array 'patient'"),
        ("train --group-by patient --split-by end", "needs --split-by content"),
        ("compare --vary seed 1 2", "Give the values of seed as --seeds"),
        ("compare --vary colour red", "no setting 'colour'"),
        ("compare --vary kl-weight 1 -4", "--kl-weight cannot be -4"),
        ("compare --vary epochs 1 2 --epochs 3", "--epochs is both given and varied"),
        ("compare --task 99", "--task is 0 to"),
        ("evaluate nowhere", "nowhere is not a run"),
        ("evaluate RUN --samples 0", "--samples cannot be 0"),
        ("evaluate RUN --data digits", "shape (8, 8), but the model takes (4,)"),
        ("encode RUN digits --out codes.txt", ".npz or .csv"),
        ("sample RUN --count 10000000000", "--count cannot be"),
    ],
)
def test_a_mistake_gets_a_line_or_two_and_leaves_nothing(
    command, cause, table_run, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main([str(table_run.path) if word == "RUN" else word for word in command.split()]) == 1
    output = capsys.readouterr()
    assert cause in output.err
    assert len(output.err.splitlines()) <= 2
    assert not output.out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Lower `batch_size`.", "Lower --batch-size."),
        ("`split_by='row'` or `header=False`", "--split-by row or --no-header"),
        ("`resize=(4, 8)`, `ais=True`, `variance=None`", "--resize 4 8, --ais, --variance unset"),
        ("a column `x=y z`", "a column `x=y z`"),
    ],
)
def test_keywords_are_rewritten_as_flags(message, expected):
    assert rewrite_as_flags(message) == expected
