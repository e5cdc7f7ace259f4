"""Writes the three sites' files. Every patient is made up."""

import csv
import math
import random
from pathlib import Path

# Each site's rows, its patients' mean age, and what it adds to their log odds.
SITES = {"north": (520, 66, 0.0), "south": (380, 70, 0.3), "west": (300, 62, -0.3)}


def patient(rng: random.Random, mean_age: float, shift: float) -> dict[str, object]:
    age = min(max(round(rng.gauss(mean_age, 11)), 18), 99)
    sex = rng.choices(["female", "male"], [45, 55])[0]
    stage = rng.choices([1, 2, 3], [45, 35, 20])[0]
    diabetes = rng.random() < 0.12 + age / 400
    creatinine = rng.lognormvariate(0.004 * (age - 65) + 0.15 * diabetes, 0.3)
    pressure = round(rng.gauss(132, 19))
    risk = (
        0.04 * (age - 65)
        + 0.25 * (sex == "male")
        + (0, 0.6, 1.4)[stage - 1]
        + 0.5 * diabetes
        + 1.3 * math.log(creatinine)
        + 1.2 * (pressure < 110)
        + shift
    )
    death, followed = rng.expovariate(math.exp(0.7 * risk) / 4500), rng.uniform(400, 1500)
    return {
        "age": age,
        "sex": sex,
        "stage": stage,
        "diabetes": "yes" if diabetes else "no",
        "creatinine": round(creatinine, 2) if rng.random() > 0.04 else None,
        "pressure": pressure,
        "readmitted": int(rng.random() < 1 / (1 + math.exp(2 - risk))),
        "days": math.ceil(min(death, followed)),
        "died": int(death < followed),
    }


def as_in_the_west(row: dict[str, object]) -> dict[str, object]:
    """One site has codes and units of its own, as real ones do."""
    creatinine = row.pop("creatinine")
    micromolar = round(creatinine * 88.4) if isinstance(creatinine, float) else 999
    return row | {"sex": "F" if row["sex"] == "female" else "M", "crea_umol": micromolar}


for name, (count, mean_age, shift) in SITES.items():
    rng = random.Random(name)
    rows = [patient(rng, mean_age, shift) for _ in range(count)]
    if name == "west":
        rows = [as_in_the_west(row) for row in rows]
    with Path(__file__).with_name(f"{name}.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
