# Every scoring method's quality against its cost, small enough for half an hour on one core:
# an English, a biology and a science question, each with 400 training and 200 test answers.
data: data/asap-sas/train_rel_2.tsv
text: EssayText
target: Score1
per: EssaySet
questions: [3, 6, 10]
max_rows: 600
folds: 3
run_folds: 1
calibration: 0
settings:
  preset: fast
  members: 3
  epochs: 4
methods:
  - hybrid
  - ensemble
  - classifier-ensemble
  - batch-ensemble
  - gaussian
  - classifier
  - mc-dropout
  - gp
  - laplace
  - sngp
  - trust-score
