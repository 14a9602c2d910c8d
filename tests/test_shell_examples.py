"""Runs the `trax-ring` commands of the README and the docs, shortened, on made-up files."""

import re
import shlex
import tomllib

import gin
import h5py
import numpy as np
import pytest
from PIL import Image

from tests import processes
from tests.fitting import files
from tests.motion.formats import exports
from tests.motion.human import files as people
from tests.pretrained.tiny_models import stand_in_for_the_hub
from tests.test_examples import PAGES
from trax_ring import cli, variational
from trax_ring.motion import human
from trax_ring.supervised import checkpoints, configuration

SHORTENED = {
    "mlp_digits.gin": ["train.steps = 2", "train.n_devices = 1"],
    "ring_small.gin": ["steps = 1", "train.eval_steps = 0", "train.n_devices = 1"],
    "vsml_digits.gin": ["steps = 1", "Experiment.eval_episodes = 2", "Experiment.n_devices = 1"],
    "thighs.gin": ["steps = 1", "train.eval_steps = 0", "train.n_devices = 1"],
    "thighs_finetune.gin": ["steps = 1", "train.eval_steps = 0", "train.n_devices = 1"],
    "cartpole.gin": ["train_rl.n_epochs = 1"],
    "ppo.gin": ["train_ppo.steps = 1"],
    "bsc_bars.gin": ["fit.epochs = 1", "ExpConfig.restarts = 1", "ExpConfig.n_devices = 1"],
}
# The optional packages that a command, or the gin file that it trains, needs.
NEEDS = {"export": ["keras", "jax2onnx"], "cartpole.gin": ["gymnasium"], "ppo.gin": ["gymnasium"]}
LAUNCHERS = {
    "srun": "SLURM_NTASKS SLURM_PROCID",
    "mpirun": "OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_RANK",
}


def commands_of(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
    lines = re.split(r"\n|&&", "".join(blocks).replace("\\\n", " "))
    return [words for line in lines if (words := shlex.split(line, comments=True))]


COMMANDS = {page.name: commands_of(page) for page in PAGES}
ALL = [words for commands in COMMANDS.values() for words in commands]
DISTRIBUTED = [words for words in ALL if "--coordinator" in words]
# The demo has a test of its own.
ALONE = {
    page: [
        c[1:]
        for c in commands
        if c[0] == "trax-ring" and c not in [*DISTRIBUTED, ["trax-ring", "demo"]]
    ]
    for page, commands in COMMANDS.items()
}


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames, times = np.arange(150), np.arange(500) / 100
    for body, name in enumerate(["femur", "tibia", "thigh", "foot"]):
        exports.write(tmp_path / f"{name}.csv", exports.dot(frames, body % 2))
    for body, name in enumerate(["pelvis", "left", "right"]):
        exports.write(tmp_path / f"{name}.txt", exports.xsens(frames, min(body, 1), rate_line=""))
    for body, name in enumerate(["thigh_phone", "shank_phone"]):
        exports.phyphox(tmp_path / name, times, times, body)
    sensors = ["chest", "upperarm", "forearm"]
    labels = [f"{name}_{label}" for name in sensors for label in exports.LABELLED.split(",")]
    table = exports.rows(times, *(exports.samples(times, body) for body in (0, 0, 1)))
    exports.write(tmp_path / "all.csv", f"time (s),{','.join(labels)}\n{table}")

    leg = human.walk(2).sensed(["thigh_l", "shank_l"])
    for trial in ("walk1", "walk2"):
        people.write(tmp_path / "visit" / trial, leg.acc, leg.gyr, leg.segments)
    people.write(tmp_path / "standing", *leg.static, leg.segments)
    people.write(tmp_path / "xsens", leg.acc, leg.gyr, ["MT_00B42D51", "MT_00B42D4E"])
    people.write(tmp_path / "shanks", leg.acc[:, 1:], leg.gyr[:, 1:], leg.segments[1:])
    (tmp_path / "mocap").mkdir()
    (tmp_path / "mocap/bend.bvh").write_text(people.bvh())

    for seed, name in enumerate(["customers.csv", "later.csv"]):
        files.customers(seed=seed)[0].to_csv(name, index=False)
    files.stripes(tmp_path / "photos")
    stand_in_for_the_hub(tmp_path)

    stripes = np.random.default_rng(0).normal(60 + 120 * (np.arange(16) // 4 % 2), 10, (16, 16))
    for name in ("noisy.png", "scratched.png"):
        Image.fromarray(stripes.astype(np.uint8)).save(name)
    Image.fromarray(255 * np.eye(16, dtype=np.uint8)).save("scratches.png")
    with h5py.File("points.h5", "w") as file:
        file["train_data"] = variational.bars_data(40, n_bars=16)
    return tmp_path


def after(flag, words):
    return words[words.index(flag) + 1]


def shortened(words):
    if words[0] == "fit":
        return [*words, "--epochs=1"]
    if words[0] == "denoise":
        return [*words, "--epochs=1", "--patch-size=4", "--atoms=4"]
    if words[0] == "train":
        return [*words, *(f"--config={line}" for line in SHORTENED[after("--config_file", words)])]
    return words


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", [page for page, commands in ALONE.items() if commands])
def test_the_commands_of_a_page_run(page, users_files, capsys):
    for words in ALONE[page]:
        job = after("--config_file", words) if words[0] == "train" else words[0]
        for package in NEEDS.get(job, ()):
            pytest.importorskip(package)
        assert cli.main(shortened(words)) == 0, capsys.readouterr().err
        for flag in {"--output_dir", "-o", "--plot"} & set(words):
            assert (users_files / after(flag, words)).exists()
        gin.clear_config()


@pytest.mark.parametrize("words", DISTRIBUTED, ids=lambda words: words[0])
def test_a_command_for_many_machines_runs_as_two_local_processes(words, tmp_path):
    """The launchers are stood in for by the variables that they set."""
    launcher, words = words[0], words[words.index("trax-ring") + 1 :]
    assert after("--config_file", words) in configuration.shipped_configs()
    local = {
        "--config_file": "mlp_digits.gin",
        "--output_dir": tmp_path,
        "--coordinator": processes.free_address(),
    }

    def started(number):
        changed = local | {"--process_id": number}
        arguments = [
            changed.get(flag, word) for flag, word in zip(["", *words], words, strict=False)
        ]
        variables = dict(zip(LAUNCHERS.get(launcher, "").split(), ["2", str(number)], strict=False))
        code = "import sys, trax_ring.cli; sys.exit(trax_ring.cli.main(sys.argv[1:]))"
        return processes.started(
            "-c",
            code,
            *arguments,
            "--config=train.steps=1",
            "--config=train.eval_steps=0",
            "--config=Trainer.should_write_summaries=False",
            **variables,
        )

    with started(0) as chief, started(1) as other:
        assert "2 processes" in processes.finish(chief)
        processes.finish(other)
    assert checkpoints.read(tmp_path)["step"] == 1


def test_the_other_commands_name_scripts_flags_and_extras_that_exist():
    """Installing and benchmarking take too long for a test."""
    project = tomllib.loads((processes.ROOT / "pyproject.toml").read_text())["project"]
    others = [words for words in ALL if "trax-ring" not in words]
    checks = (processes.ROOT / ".ci/run").read_text(encoding="utf-8")
    for program, *rest in others:
        if program == "python":
            script = (processes.ROOT / rest[0]).read_text(encoding="utf-8")
            assert all(f'"{flag}"' in script for flag in rest if flag.startswith("--"))
        elif program == "pip":
            assert set(re.findall(r"\w+", rest[-1])) <= set(project["optional-dependencies"])
        elif program != "chief=$(scontrol":
            assert re.search(rf"^{re.escape(program)}\b", checks, re.M), "not one of CI's tools"


@pytest.mark.parametrize("config", configuration.shipped_configs())
def test_each_config_is_named_by_a_test(config):
    tests = (processes.ROOT / "tests").glob("*/test_*.py")
    name = re.compile(rf'"{config.removesuffix(".gin")}(\.gin)?"')
    assert (
        any(name.search(file.read_text(encoding="utf-8")) for file in tests) or config in SHORTENED
    )
