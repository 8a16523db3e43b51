"""Real processes, with real signals."""

import json
import re
import shutil
import signal
import socket
import sys

import numpy as np
import pytest

import gpvae_jax
from gpvae_jax.cli import main
from gpvae_jax.runs import checkpoints
from tests import processes
from tests.processes import finish, start, wait_until
from tests.synthetic_data import factor_table


def epochs_done(run):
    metrics = run / "metrics.jsonl"
    return metrics.read_bytes().count(b"\n") if metrics.exists() else 0


def test_a_run_ends_bit_for_bit_the_same_after_sigterm_a_kill_and_a_damaged_checkpoint(
    tmp_path, capsys
):
    np.save(tmp_path / "x.npy", factor_table(700, 5))
    uninterrupted, run = tmp_path / "uninterrupted", tmp_path / "run"
    # An epoch of this many steps is several blocks, so a signal can land within one.
    command = ["train", tmp_path / "x.npy", "--method", "vae", "--batch-size", 1, "--epochs", 12]
    command += ["--network", "linear"]
    gpvae_jax.train(
        tmp_path / "x.npy",
        uninterrupted,
        method="vae",
        network="linear",
        batch_size=1,
        epochs=12,
        quiet=True,
    )

    process = start(*command, "--out", run)
    wait_until(lambda: epochs_done(run) >= 1, process)
    process.terminate()
    assert "saved at step" in finish(process, 128 + signal.SIGTERM)

    process, done = start(*command, "--out", run), epochs_done(run)
    wait_until(lambda: epochs_done(run) >= done + 2, process)
    process.kill()
    assert "Resuming" in finish(process, -signal.SIGKILL)

    damaged = run / "checkpoints" / str(checkpoints.list_steps(run)[-1] + 1)
    shutil.copytree(run / "checkpoints" / str(checkpoints.list_steps(run)[-1]), damaged)
    (damaged / "progress" / "metadata").write_text("")
    output = finish(start(*command, "--out", run))
    assert "is damaged" in output
    assert "from step" in output
    processes.assert_same_run(uninterrupted, run)
    assert (run / "samples.png").exists()
    assert main([*map(str, command), "--out", str(run)]) == 0
    assert "already finished" in capsys.readouterr().err


def test_a_limit_on_file_size_gives_the_message_alone(tmp_path):
    np.save(tmp_path / "x.npy", factor_table(100, 5))
    command = "train", tmp_path / "x.npy", "--method", "vae", "--epochs", 1, "--quiet", "--out"
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    lines = finish(start(*command, tmp_path / "run", limit="-f 40", **cache), 1).splitlines()
    assert len(lines) == 2
    assert lines[0].endswith("File too large.")
    assert all(entry.stat().st_size < 40 * 1024 for entry in tmp_path.glob("cache/*"))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces this limit.")
@pytest.mark.parametrize(
    ("shape", "options", "remedy"),
    [
        ((10, 200_000), (), "fewer --columns"),
        ((30_000, 32, 32), ("--batch-size", 30_000, "--free-bits", 1), "Lower --batch-size"),
    ],
)
def test_a_job_past_the_memory_limit_is_refused_with_its_size(tmp_path, shape, options, remedy):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    command = "train", tmp_path / "x.npy", *options, "--out", tmp_path / "run"
    (line,) = finish(start(*command, limit="-d 6000000"), 1).splitlines()
    assert re.search(rf"needs about [\d.]+ GB of memory, and [0-6]\.\d GB .*{remedy}", line)
    assert not (tmp_path / "run").exists()


def two_hosts(*command):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    joining = ["--distributed", "--coordinator", address, "--processes", 2, "--process-id"]
    return [start(*command, *joining, number) for number in range(2)]


def train_on_one_device(directory, method):
    """The run, and the command that repeats it in another directory."""
    np.save(data := directory / "x.npy", factor_table(131, 5))
    options = {"method": method, "batch_size": 63, "epochs": 20, "learning_rate": 1e-4}
    options["network"] = "linear"
    run = gpvae_jax.train(data, directory / "one", quiet=True, **options)
    return run, ["train", "--config", run.path / "settings.json", "--out"]


def assert_close_runs(path, expected):
    expected_arrays = processes.saved_arrays(expected.path)
    for key, array in processes.saved_arrays(path).items():
        if key[0] == "best":
            np.testing.assert_allclose(array, expected_arrays[key], atol=1e-4, err_msg=str(key))
    score = gpvae_jax.evaluate(expected, quiet=True)["iwae"]["mean"]
    scores = json.loads((path / "scores.json").read_text())
    assert scores["iwae"]["mean"] == pytest.approx(score, abs=1e-3)
    assert gpvae_jax.load(path).finished


def test_four_devices_agree_with_one(tmp_path):
    one, command = train_on_one_device(tmp_path, "avb:width=16,bases=2")
    # These would make the process wait for seven others, if it joined a job unasked.
    slurm = {"SLURM_JOB_ID": "1", "SLURM_NTASKS": "8", "SLURM_PROCID": "3", "SLURM_LOCALID": "0"}
    four = start(*command, tmp_path / "four", devices=4, SLURM_STEP_NODELIST="localhost", **slurm)
    assert "on 4 cpu" in finish(four)
    assert_close_runs(tmp_path / "four", one)


def test_two_hosts_agree_with_one_device_and_resume_after_a_kill(tmp_path):
    one, command = train_on_one_device(tmp_path, "vae")
    hosts = tmp_path / "hosts"
    leader, follower = two_hosts(*command, hosts)
    wait_until(lambda: epochs_done(hosts) >= 2, leader)
    follower.terminate()  # One host's signal stops and saves both.
    assert "saved at step" in finish(leader, 128 + signal.SIGTERM)
    finish(follower, 128 + signal.SIGTERM)
    done, (leader, follower) = epochs_done(hosts), two_hosts(*command, hosts)
    wait_until(lambda: epochs_done(hosts) > done, leader)
    for process in (follower, leader):
        process.kill()
        process.communicate()
    leader, follower = two_hosts(*command, hosts)
    assert "from step" in finish(leader)
    finish(follower)
    assert_close_runs(hosts, one)
