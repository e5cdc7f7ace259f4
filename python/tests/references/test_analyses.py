"""Generated studies, against statsmodels, lifelines and SciPy on the pooled rows.

P2PNODE_STUDIES=200 makes the long run. Studies go ten to a file, each with columns and rows of
its own, so that they share the peers' start.
"""

import os
import re
import warnings
from collections import Counter

import lifelines
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.oneway import anova_oneway

from sites import analyze

STUDIES = int(os.environ.get("P2PNODE_STUDIES", "10"))
BATCH = 10
TOLERANCE = 1e-6  # of a standard error
LEVELS = {"g": ["a", "b", "c", "rare"], "h": ["no", "yes"]}
FORMULAS = [
    "x + z + g + h",
    "x * h + z + g",
    "x * z + g",
    "h + h:z + log(w) + g",
    "(x + h + log(w))^2",
    "g + x + z - 1",
    "x + g + site",
]
FAMILIES = {
    "gaussian": sm.families.Gaussian,
    "binomial": sm.families.Binomial,
    "poisson": sm.families.Poisson,
}
worst = Counter()


def generate(seed, sites):
    """Returns a study's pooled rows. One site has most of them, and one may have only 3."""
    rng = np.random.default_rng(seed)
    sizes = rng.permutation([rng.integers(200, 900), *rng.integers(3, 150, sites - 1)])
    n = sizes.sum()
    x, z, w = rng.normal(size=n), rng.normal(size=n), rng.lognormal(size=n)
    g = rng.choice(LEVELS["g"][:3], n, p=[0.5, 0.3, 0.2]).astype(object)
    h = rng.choice(LEVELS["h"], n)
    g[rng.choice(n, rng.integers(4, 12), replace=False)] = "rare"
    site = np.repeat(np.arange(sites), sizes)
    eta = 0.6 * x - 0.4 * z + 0.5 * (h == "yes") + 0.3 * (g == "b") + 0.1 * site - 0.5
    life, end = rng.exponential(np.exp(-eta)), rng.exponential(3, n)
    time = np.minimum(life, end) * 10.0 ** rng.integers(-1, 4)
    rows = pd.DataFrame(
        {
            # Years, counts per liter, concentrations in moles.
            "x": x * 10.0 ** rng.integers(-9, 10),
            "z": (z + rng.choice([0, 400, 10_000])) * 10.0 ** rng.integers(-3, 7),
            "w": w,
            "g": g,
            "h": h,
            "gaussian": (eta + rng.normal(size=n) + 50) * 10.0 ** rng.integers(-6, 7),
            "binomial": 1.0 * (rng.random(n) < 1 / (1 + np.exp(-eta))),
            "poisson": 1.0 * rng.poisson(w * np.exp(eta) * rng.choice([0.5, 3, 1000])),
            # Two studies in three have as few as a dozen distinct times.
            "time": time if seed % 3 == 0 else np.ceil(time / time.mean() * rng.integers(2, 30)),
            "event": 1.0 * (life < end),
            "site": [f"s{i}" for i in site],
        }
    )
    for column in "x", "z":
        rows.loc[rng.random(n) < 0.03, column] = np.nan
    return rows


def own(seed, text):
    """Renames the columns in a formula to those of one study."""
    return re.sub(r"\b([xzwgh]|gaussian|binomial|poisson|time|event)\b", rf"\1_{seed}", text)


def analyses_of(seed):
    terms = FORMULAS[seed % len(FORMULAS)]
    hazards = terms.replace(" - 1", "").replace(" + site", "")
    survival = {"event": own(seed, "event")}
    found = {
        "describe": {"describe": [own(seed, c) for c in "xzh"], "by": own(seed, "gh"[seed % 2])},
        "curves": {"kaplan-meier": own(seed, "time"), "by": own(seed, "g"), **survival},
        "cox": {"cox": own(seed, hazards), "time": own(seed, "time"), **survival},
    }
    for family in FAMILIES:
        offset = " + offset(log(w))" if family == "poisson" else ""
        found[family] = {"glm": own(seed, f"{family} ~ {terms}{offset}"), "family": family}
    return found, terms, hazards


def design(terms, rows, seed):
    """Returns patsy's design matrix as Q and R, since the references lose digits otherwise."""
    text = terms.replace("^", "**").replace("log(", "np.log(")
    matrix = patsy.dmatrix(text, rows, return_type="dataframe")
    names = []
    for name in matrix.columns:
        name = name.replace("[T.", "=").replace("[", "=").replace("]", "").replace("np.", "")
        names.append(frozenset(own(seed, name).replace("Intercept", "(Intercept)").split(":")))
    q, r = np.linalg.qr(matrix.to_numpy())
    scale = np.sqrt(len(matrix))
    return rows.loc[matrix.index], names, q * scale, np.linalg.inv(r / scale)


def compare(method, result, names, back, estimates, covariances):
    terms = {frozenset(t["term"].split(":")): t for t in result["terms"]}
    assert set(terms) == set(names)
    expected = {"estimate": back @ estimates}
    for key, covariance in covariances.items():
        expected[key] = np.linalg.norm(back @ np.linalg.cholesky(covariance), axis=1)
    for key, values in expected.items():
        got = np.array([terms[name][key] for name in names])
        distance = np.max(np.abs(got - values) / expected["std_error"])
        assert distance < TOLERANCE, (method, key)
        worst[method] = max(worst[method], distance)
    worst[method + " fits"] += 1


def check_glm(result, rows, seed, terms, family):
    rows, names, q, back = design(terms, rows, seed)
    offset = np.log(rows.w) if family == "poisson" else None
    unit = rows[family].std() if family == "gaussian" else 1  # its tolerances are absolute
    model = sm.GLM(rows[family] / unit, q, FAMILIES[family](), offset=offset)
    fit = model.fit(tol=1e-11, tol_criterion="params", maxiter=40)
    if "error" in result:
        # With separation, statsmodels runs on to fitted values of 0 or 1.
        assert "separation" in result["error"]
        assert np.min(model.family.variance(fit.mu)) < 1e-12
        worst["refused for separation"] += 1
        return
    robust = model.fit(start_params=fit.params, tol=1e-11, maxiter=2, cov_type="HC0")
    covariances = {"std_error": fit.cov_params(), "robust_std_error": robust.cov_params()}
    compare(family, result, names, back * unit, fit.params.to_numpy(), covariances)
    assert result["rows"] == len(rows)
    assert result["deviance"] == pytest.approx(fit.deviance * unit**2, rel=1e-8)
    if "- 1" not in terms:
        assert result["null_deviance"] == pytest.approx(fit.null_deviance * unit**2, rel=1e-7)
    # R counts a gaussian model's variance as a parameter, and statsmodels does not.
    aic = fit.aic + 2 * (family == "gaussian") + 2 * len(rows) * np.log(unit)
    assert result["aic"] == pytest.approx(aic, abs=1e-5)
    law = stats.t(fit.df_resid) if family == "gaussian" else stats.norm
    for t in result["terms"]:
        assert t["p_value"] == pytest.approx(2 * law.sf(abs(t["estimate"]) / t["std_error"]))
        assert (t["conf_high"] - t["estimate"]) / t["std_error"] == pytest.approx(law.ppf(0.975))


def score_residuals(x, time, event, coefficients):
    """The derivatives of a stratum's Efron score by each row's weight, by a complex step."""
    weights = 1 + 1e-30j * np.eye(len(x))
    risks = weights * np.exp(x @ coefficients)
    score = (weights * event) @ x
    for t in np.unique(time[event == 1]):
        tied, at_risk = (time == t) & (event == 1), time >= t
        d, weight = tied.sum(), weights[:, tied].mean(axis=1, keepdims=True)
        for k in range(d):
            share = at_risk - tied * k / d
            score -= weight * (risks @ (share[:, None] * x)) / (risks @ share)[:, None]
    return score.imag / 1e-30


def check_cox(result, rows, seed, terms):
    rows, names, q, back = design(terms, rows, seed)
    data = pd.DataFrame(q[:, 1:], rows.index).rename(columns=str)
    data = data.join(rows[["time", "event", "site"]])
    if "error" in result:
        assert 'separation: "g_' in result["error"]
        assert rows.event[rows.g == "rare"].sum() == 0
        worst["refused for separation"] += 1
        return
    fit = lifelines.CoxPHFitter().fit(
        data, "time", "event", strata="site", fit_options={"precision": 1e-18, "r_precision": 0}
    )
    estimates, covariance = fit.params_.to_numpy(), fit.variance_matrix_.to_numpy()
    covariances = {"std_error": covariance}
    if len(rows) < 600:  # lifelines' own robust errors pass over ties, and this check is slow
        residuals = np.vstack(
            [
                score_residuals(
                    s.iloc[:, :-3].to_numpy(), *s[["time", "event"]].T.values, estimates
                )
                for _, s in data.groupby("site")
            ]
        )
        covariances["robust_std_error"] = covariance @ residuals.T @ residuals @ covariance
    compare("cox", result, names[1:], back[1:, 1:], estimates, covariances)
    assert result["events"] == rows.event.sum()
    assert result["log_likelihood"] == pytest.approx(fit.log_likelihood_, abs=1e-6)


def check_curves(result, rows):
    for curve in result["curves"]:
        group = rows[rows.g == curve["group"]] if curve["group"] else rows
        fit = lifelines.KaplanMeierFitter().fit(group.time, group.event)
        table = fit.survival_function_.join(fit.confidence_interval_)
        points = [p for p in curve["steps"] + curve["at"] if p["survival"] is not None]
        expected = table.iloc[table.index.searchsorted([p["time"] for p in points], "right") - 1]
        got = [[p["survival"], p["conf_low"], p["conf_high"]] for p in points]
        np.testing.assert_allclose(got, expected, atol=1e-9)
        assert [p["at_risk"] for p in curve["at"]] == [
            (group.time >= p["time"]).sum() for p in curve["at"]
        ]
        assert len(curve["steps"]) == (group.time[group.event == 1].nunique() * (group is not rows))
        half = table.index[table.iloc[:, 0] <= 0.5 + 1e-9]  # its own median is at rounding's mercy
        assert curve["median"] == (half[0] if len(half) else None)
    test = lifelines.statistics.multivariate_logrank_test(rows.time, rows.g, rows.event)
    assert result["log_rank"]["statistic"] == pytest.approx(test.test_statistic, rel=1e-8)
    assert result["log_rank"]["p_value"] == pytest.approx(test.p_value, rel=1e-6)


def check_description(result, rows, seed):
    by = "gh"[seed % 2]
    parts = [rows, *(rows[rows[by] == level] for level in LEVELS[by])]
    for part, described in zip(parts, [result, *result["groups"]], strict=True):
        assert described["columns"][own(seed, "h")]["counts"] == {
            level: (part.h == level).sum() for level in LEVELS["h"]
        }
        for column in "xz":
            got, values = described["columns"][own(seed, column)], part[column].dropna()
            assert (got["n"], got["missing"]) == (len(values), len(part) - len(values))
            expected = [values.mean(), values.std(), *values.quantile([0.25, 0.5, 0.75])]
            found = [got[key] for key in ("mean", "sd", "q1", "median", "q3")]
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10 * values.std())
    test = anova_oneway([part.z.dropna() for part in parts[1:]], use_var="unequal")
    comparison = result["columns"][own(seed, "z")]["comparison"]
    assert comparison["p_value"] == pytest.approx(test.pvalue, rel=1e-6)
    if by == "g":
        test = stats.chi2_contingency(pd.crosstab(rows.g, rows.h), correction=False)
        comparison = result["columns"][own(seed, "h")]["comparison"]
        assert comparison["p_value"] == pytest.approx(test.pvalue, rel=1e-9)


@pytest.mark.parametrize("first", range(0, STUDIES, BATCH))
def test_generated_studies_agree_with_the_references(first, tmp_path):
    sites, seeds = 3 + first // BATCH % 3, range(first, min(first + BATCH, STUDIES))
    pooled = {seed: generate(seed, sites) for seed in seeds}
    together = pd.concat(
        rows.rename(columns=lambda c, seed=seed: own(seed, c)) for seed, rows in pooled.items()
    )
    files = [tmp_path / f"s{i}.csv" for i in range(sites)]
    for file in files:
        together[together.site == file.stem].drop(columns="site").to_csv(file, index=False)
    columns = {c: {"levels": LEVELS[c[0]]} if c[:2] in ("g_", "h_") else {} for c in together}
    del columns["site"]
    analyses = {f"{k}{seed}": a for seed in seeds for k, a in analyses_of(seed)[0].items()}
    study = {"min-count": 1, "site-level": True, "columns": columns, "analyses": analyses}
    results = analyze(tmp_path, study, files)

    for seed, rows in pooled.items():
        print("study", seed)
        _, terms, hazards = analyses_of(seed)
        check_description(results[f"describe{seed}"], rows, seed)
        check_curves(results[f"curves{seed}"], rows)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of separation and of convergence
            check_cox(results[f"cox{seed}"], rows, seed, hazards)
            for family in FAMILIES:
                check_glm(results[f"{family}{seed}"], rows, seed, terms, family)
    print("counts so far, and the largest distances in standard errors:", dict(worst))
