"""Times a logistic regression over 4 sites and a hub, beside pandas and statsmodels.

    python/references.sh --run bench/analyses/regression.py [ROWS]

Both times include reading the CSV files. p2pnode's also has the start of its five processes,
robust errors, the AUC and the report. The other leaves out Python's start and its imports.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm

sys.path.insert(0, str(Path(__file__).parents[2] / "python/tests/references"))
from sites import analyze

SITES, COLUMNS = 4, [f"x{i:02}" for i in range(20)]


def write(folder: Path, rows: int) -> list[Path]:
    """Writes each site's file and the pooled one, with all 17 digits of each number."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, len(COLUMNS)))
    y = rng.random(rows) < 1 / (1 + np.exp(1 - x @ rng.normal(0, 0.3, len(COLUMNS))))
    header, files = ",".join([*COLUMNS, "y"]) + "\n", []
    with (folder / "pooled.csv").open("w") as pooled:
        pooled.write(header)
        for i, part in enumerate(np.array_split(np.arange(rows), SITES)):
            lines = zip(x[part].tolist(), y[part].tolist(), strict=True)
            text = "".join(f"{','.join(map(repr, row))},{event:d}\n" for row, event in lines)
            files.append(folder / f"{i}.csv")
            files[-1].write_text(header + text)
            pooled.write(text)
    return files


def main() -> None:
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = write(folder, rows)
        os.sync()

        start = time.perf_counter()
        table = pd.read_csv(folder / "pooled.csv")
        read = time.perf_counter() - start
        design = sm.add_constant(table[COLUMNS])
        fit = sm.Logit(table.y, design).fit(disp=False)
        errors, logit = fit.bse, time.perf_counter() - start
        start = time.perf_counter() - read
        sm.GLM(table.y, design, sm.families.Binomial()).fit().bse.to_numpy()
        glm = time.perf_counter() - start

        model = {"glm": "y ~ " + " + ".join(COLUMNS), "family": "binomial"}
        start = time.perf_counter()
        result = analyze(folder, {"analyses": {"model": model}}, files)["model"]
        ours = time.perf_counter() - start

    distance = np.max(np.abs([t["estimate"] for t in result["terms"]] - fit.params) / errors)
    print(f"{rows:,} rows and {len(COLUMNS)} columns, on {os.cpu_count()} cores")
    print(f"p2pnode, {SITES} sites       {ours:5.1f} s in {result['trips']} trips")
    print(f"pandas and sm.Logit    {logit:5.1f} s, of which {read:.1f} s to read")
    print(f"pandas and sm.GLM      {glm:5.1f} s")
    print(f"ratios {ours / logit:.2f} and {ours / glm:.2f}")
    print(f"the estimates differ by up to {distance:.0e} of a standard error")


if __name__ == "__main__":
    main()
