# asap-sas.yaml cut down for a CPU: the fast preset, and one fold of five for each question.
data: data/asap-sas/train_rel_2.tsv
text: EssayText
target: Score1
per: EssaySet
scale: ["0:2:1", "1=0:3:1", "2=0:3:1", "5=0:3:1", "6=0:3:1"]
folds: 5
run_folds: 1
calibration: 0
settings:
  preset: fast
methods: [classifier, gaussian, ensemble, classifier-ensemble, mc-dropout, gp, trust-score, hybrid]
