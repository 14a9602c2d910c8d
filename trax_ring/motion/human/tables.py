"""Results as CSV. Angles are in degrees there."""

import numpy as np
import pandas as pd

from trax_ring.motion.human.result import Result
from trax_ring.storage.files import PathLike, atomic_path


def write_angles(path: PathLike, result: Result) -> None:
    """Writes a CSV with `time_s` and a column such as `knee_flexion_l_deg` for each angle.

    An inferred angle also has a column such as `knee_flexion_l_inferred_bound_deg`.
    """
    columns = {f"{name}_rad": angle for name, angle in result.angles.items()}
    columns |= {f"{name}_inferred_bound_rad": bound for name, bound in result.inferred.items()}
    write_table(path, pd.DataFrame({"time_s": result.time, **columns}))


def write_table(path: PathLike, table: pd.DataFrame) -> None:
    """Writes a table such as `Result.strides` as CSV. Columns in `_rad` become `_deg`."""
    columns = {}
    for name, column in table.items():
        if name.endswith(("_rad", "_rad_s")):
            columns["_deg".join(name.rsplit("_rad", 1))] = np.degrees(column).round(3)
        elif pd.api.types.is_numeric_dtype(column):
            columns[name] = column.round(6 if name == "time_s" else 4)
        else:  # A spreadsheet would take such text for a formula.
            columns[name] = column.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
    with atomic_path(path) as partial:
        pd.DataFrame(columns).to_csv(partial, index=False, errors="replace")


def overview(result: Result) -> dict[str, float]:
    """A trial's figures for one row of a table: its gait and tests, and each angle's range.

    That range is the mean over the strides, or else the repetitions, or else that of the trial.
    """
    figures = {"seconds": result.seconds, **result.gait}
    figures["steps"] = result.bouts.steps.sum()
    totals = result.tests[result.tests.phase == "total"]
    figures |= totals.groupby("test").duration_s.mean().add_suffix("_s").to_dict()
    figures["repetitions"] = len(result.repetitions)
    for name, angle in result.angles.items():
        key = f"{name}_range_rad"
        if len(cycles := result.cycles(name)):
            figures[key] = np.ptp(cycles, axis=1).mean()
        elif len(result.repetitions):
            figures[key] = result.repetitions[key].mean()
        else:
            figures[key] = pd.Series(angle).max() - pd.Series(angle).min()
    return figures
