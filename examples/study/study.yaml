# A study of made-up patients with heart failure, whose files generate.py writes.
name: heart-failure
sites: 3            # a real study lists each site's name and ID
min-count: 5
site-level: true    # leaving out a site, to validate, reveals that site's sums

columns:
  age:        {range: [18, 110]}
  sex:        {levels: {female: [F], male: [M]}}
  stage:      {levels: {I: [1], II: [2], III: [3]}}
  diabetes:   {levels: [no, yes]}
  creatinine: {range: [0.2, 15], at: {west: {from: crea_umol, scale: 0.011312, missing: [999]}}}
  pressure:   {range: [60, 260]}
  readmitted: {levels: {no: [0], yes: [1]}}
  days:       {range: [0, 3650]}
  died:       {levels: {no: [0], yes: [1]}}

analyses:
  patients:
    describe: [age, sex, stage, diabetes, creatinine, pressure]
    by: readmitted
  readmission:
    glm: readmitted ~ age + sex + stage + diabetes + log(creatinine)
    family: binomial
    validate: sites
  survival:
    kaplan-meier: days
    event: died
    by: stage
  hazards:
    cox: age + sex + stage + diabetes + log(creatinine)
    time: days
    event: died
  trees:
    boost: readmitted ~ . - days - died
    depth: 2
    validate: 5
