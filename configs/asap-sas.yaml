# ASAP-SAS: ten short-answer questions. docs/compare.md says where to get the data.
# This is the full protocol, for an accelerator. On a CPU, use preset: fast and run_folds: 1.
data: data/asap-sas/train_rel_2.tsv
text: EssayText
target: Score1
per: EssaySet
scale: ["0:2:1", "1=0:3:1", "2=0:3:1", "5=0:3:1", "6=0:3:1"]
folds: 5
calibration: 0
settings:
  preset: paper
methods: [classifier, gaussian, ensemble, classifier-ensemble, mc-dropout, gp, trust-score, hybrid,
  batch-ensemble, laplace, sngp]
