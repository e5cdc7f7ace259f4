"""Written models and their validation, against XGBoost, statsmodels and SciPy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xgboost
from lifelines.datasets import load_lung
from scipy import stats

from sites import analyze, deal, predict

LEVELS = {"ward": ["north", "south", "day", "icu"], "grade": ["low", "mid", "high"]}
FEATURES = ["dose", "age", "ward"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    rng, n, folder = np.random.default_rng(1), 1500, tmp_path_factory.mktemp("study")
    rows = pd.DataFrame(
        {
            "dose": rng.lognormal(size=n),
            "age": rng.integers(20, 90, n) * 1.0,
            "ward": pd.Categorical(rng.choice(LEVELS["ward"], n), LEVELS["ward"]),
        }
    )
    signal = np.sin(rows.dose) + (rows.age - 55) / 30 + (rows.ward == "icu")
    rows["stay"] = signal + rng.normal(size=n)
    rows["died"] = 1 * (signal + rng.logistic(size=n) > 1)
    rows["grade"] = pd.cut(rows.stay, [-99, 0, 1.5, 99], labels=LEVELS["grade"])
    for column in "dose", "ward":
        rows.loc[rng.random(n) < 0.1, column] = np.nan
    analyses = {
        outcome: {"boost": f"{outcome} ~ dose + age + ward", "trees": 20, "depth": 4}
        for outcome in ("stay", "died", "grade")
    }
    analyses["risk"] = {"glm": "died ~ age + dose", "family": "binomial", "validate": "sites"}
    columns = {c: {"levels": LEVELS[c]} if c in LEVELS else {} for c in rows}
    spec = {"site-level": True, "columns": columns, "analyses": analyses}
    rows.to_csv(folder / "pooled.csv", index=False)
    return folder, rows, analyze(folder, spec, deal(folder, rows, 3))


@pytest.mark.parametrize(
    ("outcome", "columns"),
    [
        ("stay", ["prediction"]),
        ("died", ["probability_1"]),
        ("grade", [f"probability_{level}" for level in LEVELS["grade"]]),
    ],
)
def test_xgboost_predicts_the_same_from_the_file(study, outcome, columns):
    folder, rows, _ = study
    file = folder / "s0-report" / f"{outcome}.json"
    booster = xgboost.Booster(model_file=file)
    matrix = xgboost.DMatrix(rows[FEATURES], enable_categorical=True)
    ours = predict(file, folder / "pooled.csv", probabilities=outcome != "stay")[columns]
    assert ours.std().min() > 0.05
    np.testing.assert_allclose(ours.squeeze(), booster.predict(matrix), rtol=0, atol=1e-6)
    shap = booster.predict(matrix, pred_contribs=True).sum(axis=-1)
    np.testing.assert_allclose(shap, booster.predict(matrix, output_margin=True), atol=1e-4)


def test_leaving_out_sites_scores_as_the_pooled_rows_do(study):
    _, rows, results = study
    rows = rows.dropna(subset="dose")
    x, y, site = sm.add_constant(rows[["age", "dose"]]), rows.died, rows.index % 3
    logit = pd.Series(0.0, rows.index)
    for out in range(3):
        fit = sm.Logit(y[site != out], x[site != out]).fit(disp=False, tol=1e-12)
        logit[site == out] = x[site == out] @ fit.params
    risk, score = 1 / (1 + np.exp(-logit)), results["risk"]["validation"]

    above = 1.0 * (logit[y == 1].to_numpy()[:, None] > logit[y == 0].to_numpy())
    error = np.hypot(stats.sem(above.mean(axis=0)), stats.sem(above.mean(axis=1)))
    assert score["auc"] == pytest.approx(above.mean(), abs=1e-5)
    assert score["auc_high"] - score["auc"] == pytest.approx(1.959964 * error, rel=1e-4)
    assert score["brier"] == pytest.approx(np.mean((y - risk) ** 2), abs=1e-8)
    slope = sm.Logit(y, sm.add_constant(logit.to_numpy())).fit(disp=False).params.iloc[1]
    shift = sm.GLM(y, x["const"], sm.families.Binomial(), offset=logit).fit().params.iloc[0]
    assert score["calibration_slope"] == pytest.approx(slope, abs=1e-5)
    assert score["calibration_intercept"] == pytest.approx(shift, abs=1e-5)


def test_the_lung_study_has_its_known_values(tmp_path):
    """The NCCTG's data, by Loprinzi and others (1994), as lifelines has it."""
    ended = {"event": "status"}
    spec = {
        "columns": {"time": {}, "status": {}, "age": {}, "sex": {"levels": [1, 2]}},
        "analyses": {
            "curves": {"kaplan-meier": "time", "by": "sex", "at": [365], **ended},
            "hazard": {"cox": "age + sex", "time": "time", **ended},
        },
    }
    results = analyze(tmp_path, spec, deal(tmp_path, load_lung(), 3))
    curve, terms = results["curves"]["curves"][0], results["hazard"]["terms"]
    found = [
        curve["at"][0]["survival"],
        curve["median"],
        results["curves"]["log_rank"]["statistic"],
    ]
    assert found == pytest.approx([0.409242, 310, 10.326742], abs=1e-6)
    found = [term[key] for term in terms for key in ("estimate", "std_error")]
    assert found == pytest.approx([0.01689841, 0.00935716, -0.50926725, 0.16943937], abs=1e-8)
