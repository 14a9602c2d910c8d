"""Against TVO's own outputs."""

import h5py
import numpy as np
import pytest

from trax_ring import variational as v

EXACT = {"rtol": 1e-9, "atol": 1e-9}
CASES = [
    "bsc", "bsc_shared_prior", "bsc_missing", "noisyor", "gmm", "pmm",
    "sssc", "sssc_reformulated_psi", "sssc_missing", "tvae_gaussian", "tvae_bernoulli",
]  # fmt: skip


def model_of(case, golden):
    theta = {key.removeprefix("theta_"): golden[key] for key in golden if key.startswith("theta_")}
    starts = {f"{name}_init": value for name, value in theta.items()}
    kind = case.split("_")[0]
    if kind in ("noisyor", "tvae"):
        starts["pi_init"] = starts.pop("pies_init")
    if kind == "tvae":
        for name in "Wb":
            starts[f"{name}_init"] = [starts.pop(f"{name}_{i}_init") for i in range(2)]
        return (v.GaussianTVAE if case == "tvae_gaussian" else v.BernoulliTVAE)(**starts)
    options = {
        "bsc_shared_prior": {"individual_priors": False},
        "sssc_reformulated_psi": {"reformulated_psi_update": True},
    }
    build = {"bsc": v.BSC, "noisyor": v.NoisyOR, "gmm": v.GMM, "pmm": v.PMM, "sssc": v.SSSC}[kind]
    return build(5, 9, **starts, **options.get(case, {}), precision="float64")


class GivenStates(v.TVSConfig):
    def improve(self, joint, states, lpj, keys):
        return states, lpj, np.zeros(len(states), np.int32)


@pytest.fixture(params=CASES)
def case(request, shared):
    return request.param, dict(np.load(shared / "golden/variational" / f"{request.param}.npz"))


def test_log_joint_likelihood_and_one_epoch(case, tmp_path):
    name, golden = case
    model, data, states = model_of(name, golden), golden["data"], golden["states"]
    np.testing.assert_allclose(model.log_pseudo_joint(data, states), golden["lpj"], **EXACT)
    np.testing.assert_allclose(model.log_joint(data, states), golden["log_joint"], **EXACT)
    np.testing.assert_allclose(model.log_likelihood(data).mean(), golden["F_exact"], **EXACT)

    with h5py.File(tmp_path / "K.h5", "w") as file:
        file["states"] = states
    search = GivenStates(8, 1, 1, tmp_path / "K.h5")
    if model.single_cause:
        search = v.FullEMSingleCauseConfig(5)
    conf = v.ExpConfig(batch_size=40, output=tmp_path / "log.h5", reco_epochs=[0], n_devices=1)

    for log in v.Training(conf, search, model, data).run(1):
        np.testing.assert_allclose(log.results["train_F"], golden["F"], **EXACT)

    if name == "sssc_reformulated_psi":  # TVO's is not symmetric, and its F_new is no bound
        golden["new_Psi"] = (golden["new_Psi"] + golden["new_Psi"].T) / 2
    else:
        np.testing.assert_allclose(model.free_energy(data, states), golden["F_new"], **EXACT)
    assert {f"new_{key}" for key in model.theta} == {k for k in golden if k.startswith("new_")}
    for key, value in model.theta.items():
        np.testing.assert_allclose(value, golden[f"new_{key}"], **EXACT, err_msg=key)
    if "reconstruction" in golden:
        expected = golden["reconstruction"]
        if np.isnan(data).any():
            estimate = model_of(name, golden).data_estimator(data, states)
            np.testing.assert_allclose(estimate, expected, **EXACT)
            expected = np.where(np.isnan(data), expected, data)
        with h5py.File(tmp_path / "log.h5") as file:
            np.testing.assert_allclose(file["train_reconstruction"], expected, **EXACT)


def layout(path):
    found = {}
    with h5py.File(path) as file:
        file.visititems(
            lambda key, item: found.update(
                {key: (item.shape, item.dtype)} if isinstance(item, h5py.Dataset) else {}
            )
        )
    return found


def test_log_has_the_layout_of_tvo(shared, tmp_path):
    folder = shared / "golden/variational"
    conf = v.ExpConfig(
        batch_size=32,
        warmup_Esteps=2,
        output=tmp_path / "log.h5",
        reco_epochs=[39],
        keep_best_states=True,
    )
    search = v.EVOConfig(10, 5, 2, "uniform", crossover=False, n_children=3)
    data = folder / "bars_data.h5"
    logs = list(v.Training(conf, search, v.BSC(8, 16), data, data).run(40))

    assert [log.epoch for log in logs] == list(range(41))
    assert layout(tmp_path / "log.h5") == layout(folder / "bars_log.h5")
    assert [path.name for path in tmp_path.iterdir()] == ["log.h5"]
    assert len(v.plot_free_energy(folder / "bars_log.h5").axes[0].lines) == 2
