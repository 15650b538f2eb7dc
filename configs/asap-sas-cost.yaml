# Every scoring method's quality against its cost, small enough for a quarter of an hour on one core:
# each question has 400 training and 200 test answers.
data: data/asap-sas/train_rel_2.tsv
text: EssayText
target: Score1
per: EssaySet
questions: [6, 10, 4]
max_rows: 600
folds: 3
run_folds: 1
calibration: 0
settings:
  preset: fast
  trained_layers: 1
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
