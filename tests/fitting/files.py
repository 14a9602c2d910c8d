"""Made-up tables and images with a known answer."""

import numpy as np
import pandas as pd
from PIL import Image


def customers(n_rows=120, seed=0):
    """Who stays depends on the income and the plan. `spent` is twice the income, with noise."""
    rng = np.random.default_rng(seed)
    income = rng.normal(3000, 900, n_rows).round(2)
    plan = rng.choice(["basic", "plus", "größer"], n_rows)
    table = {
        "id": 1000 + rng.permutation(n_rows),
        "income": np.where(rng.random(n_rows) < 0.05, np.nan, income),
        "plan": plan,
        "joined": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 900, n_rows), "D"),
        "shop": [f"shop {i}" for i in rng.integers(0, 24, n_rows)],
        "stays": np.where(income + 1500 * (plan == "plus") > 3400, "yes", "no"),
    }
    return pd.DataFrame(table), 2 * income + rng.normal(0, 100, n_rows)


def stripes(folder, n_each=12, seed=0):
    """Images of several sizes, in the folders `across` and `down`."""
    rng = np.random.default_rng(seed)
    for turns, name in enumerate(["across", "down"]):
        (folder / name).mkdir(parents=True)
        for i in range(n_each):
            side = 8 if i % 3 else 16
            pixels = 60 + 120 * (np.arange(side) * 4 // side % 2)[:, None]
            pixels = np.rot90(pixels + rng.integers(0, 40, (side, side)), turns)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"p{i // 2}_{i}.png")
    return folder
