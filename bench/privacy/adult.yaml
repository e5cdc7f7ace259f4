# The columns of UCI Adult, by Becker and Kohavi (doi:10.24432/C5XW20).
name: adult
sites: 5
columns:
  age: {range: [17, 90]}
  workclass:
    levels: [Private, Self-emp-not-inc, Self-emp-inc, Federal-gov, Local-gov, State-gov, Without-pay, Never-worked]
  fnlwgt: {range: [0, 1500000]}
  education:
    levels: [Preschool, 1st-4th, 5th-6th, 7th-8th, 9th, 10th, 11th, 12th, HS-grad, Some-college, Assoc-voc,
             Assoc-acdm, Bachelors, Masters, Prof-school, Doctorate]
  education_num: {range: [1, 16]}
  marital_status:
    levels: [Never-married, Married-civ-spouse, Married-AF-spouse, Married-spouse-absent, Separated, Divorced, Widowed]
  occupation:
    levels: [Adm-clerical, Armed-Forces, Craft-repair, Exec-managerial, Farming-fishing, Handlers-cleaners,
             Machine-op-inspct, Other-service, Priv-house-serv, Prof-specialty, Protective-serv, Sales,
             Tech-support, Transport-moving]
  relationship: {levels: [Husband, Wife, Own-child, Other-relative, Unmarried, Not-in-family]}
  race: {levels: [Amer-Indian-Eskimo, Asian-Pac-Islander, Black, Other, White]}
  sex: {levels: [Female, Male]}
  capital_gain: {range: [0, 20000], outside: clamp}
  capital_loss: {range: [0, 3000], outside: clamp}
  hours_per_week: {range: [1, 99]}
  native_country:
    levels: [Cambodia, Canada, China, Columbia, Cuba, Dominican-Republic, Ecuador, El-Salvador, England, France,
             Germany, Greece, Guatemala, Haiti, Holand-Netherlands, Honduras, Hong, Hungary, India, Iran, Ireland,
             Italy, Jamaica, Japan, Laos, Mexico, Nicaragua, Outlying-US(Guam-USVI-etc), Peru, Philippines, Poland,
             Portugal, Puerto-Rico, Scotland, South, Taiwan, Thailand, Trinadad&Tobago, United-States, Vietnam,
             Yugoslavia]
  income: {levels: {low: ["<=50K", "<=50K."], high: [">50K", ">50K."]}}
