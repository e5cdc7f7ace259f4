"""Grows trees on Adult over 5 sites and a hub, beside XGBoost on the pooled rows.

    python/references.sh --run bench/analyses/trees.py TRAIN TEST

The files are CSV, perhaps gzipped, with the names of bench/privacy/adult.yaml in their first row.
Each of the other methods then runs on those rows, for its number of trips.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from scipy import stats

sys.path.insert(0, str(Path(__file__).parents[2] / "python/tests/references"))
from sites import analyze, deal, predict

TREES, DEPTH, RATE = 300, 6, 0.1
OTHERS = {
    "describe": {"describe": ["age", "fnlwgt", "hours_per_week", "sex", "race"], "by": "income"},
    "gaussian": {"glm": "hours_per_week ~ age + sex + race"},
    "binomial": {"glm": "income ~ age + education_num + sex + race"},
    "poisson": {"glm": "education_num ~ age + sex + race", "family": "poisson"},
    "validated": {"glm": "income ~ age + education_num + sex + race", "validate": 5},
    "kaplan-meier": {"kaplan-meier": "age", "event": "income", "by": "sex"},
    "cox": {"cox": "education_num + sex + race", "time": "age", "event": "income"},
}


def read(path: str) -> pd.DataFrame:
    rows = pd.read_csv(path, skipinitialspace=True, na_values="?")
    return rows.assign(income=np.where(rows.income.str.startswith(">"), "more", "less"))


def auc(event: pd.Series, risk: Any) -> float:
    pairs = event.sum() * (~event).sum()
    return float(stats.mannwhitneyu(risk[event], risk[~event]).statistic / pairs)


def main() -> None:
    train, test = read(sys.argv[1]), read(sys.argv[2])
    words = train.select_dtypes(exclude="number")
    levels = {c: sorted(words[c].dropna().unique()) for c in words}
    columns = {c: {"levels": levels[c]} if c in levels else {} for c in train}

    def matrix(rows: pd.DataFrame) -> xgboost.DMatrix:
        x = rows.astype({c: pd.CategoricalDtype(levels[c]) for c in levels}).drop(columns="income")
        return xgboost.DMatrix(x[sorted(x)], rows.income == "more", enable_categorical=True)

    start = time.perf_counter()
    options = {"objective": "binary:logistic", "max_depth": DEPTH, "eta": RATE}
    pooled = xgboost.train(options, matrix(train), TREES)
    theirs = time.perf_counter() - start

    with tempfile.TemporaryDirectory() as name:
        folder, event = Path(name), test.income == "more"
        files = deal(folder, train, 5)
        test.to_csv(folder / "test.csv", index=False)
        trees = {"boost": "income ~ .", "trees": TREES, "depth": DEPTH, "rate": RATE}
        print(f"XGBoost, pooled {theirs:.1f} s, AUC {auc(event, pooled.predict(matrix(test))):.4f}")
        for label, method in ("the same settings", trees), ("defaults", {"boost": "income ~ ."}):
            (run := folder / label).mkdir()
            start = time.perf_counter()
            result = analyze(run, {"columns": columns, "analyses": {"t": method}}, files)["t"]
            ours, file = time.perf_counter() - start, run / "s0-report/t.json"
            risk = predict(file, folder / "test.csv", probabilities=True).probability_more
            loaded = xgboost.Booster(model_file=file).predict(matrix(test))
            print(
                f"p2pnode, {label}: {ours:.1f} s, AUC {auc(event, risk):.4f}, "
                f"{result['trees']} trees in {result['trips']} trips; "
                f"XGBoost's predictions from the file differ by {np.abs(loaded - risk).max():.1e}"
            )
        results = analyze(folder, {"columns": columns, "analyses": OTHERS}, files)
        print("trips:", {name: r.get("error", r["trips"]) for name, r in results.items()})


if __name__ == "__main__":
    main()
