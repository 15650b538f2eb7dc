# The experiment of Takahashi and Uto, for holders of a licence to RIKEN's data.
# The table has a row for each answer and a column for each scoring item, left empty where a
# question lacks that item. Change the names below to yours. docs/compare.md has the details.
data: data/riken/answers.csv
text: answer
target: [A, B, C, D]
per: question
separate_targets: true
# The paper states neither its number of folds nor its BERT checkpoint. These two are ours.
folds: 5
calibration: 0
settings:
  preset: paper
  encoder: tohoku-nlp/bert-base-japanese-v3
methods: [classifier, gaussian, ensemble, classifier-ensemble, mc-dropout, gp, trust-score]
