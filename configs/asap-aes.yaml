# ASAP-AES: eight essay prompts, in Taghipour and Ng's five test folds.
# docs/compare.md says where to get the data. This is the full protocol, for an accelerator.
data: data/asap-aes/essays.csv
text: text
target: score
per: prompt
scale: ["1=2:12:1", "2=1:6:1", "3=0:3:1", "4=0:3:1", "5=0:4:1", "6=0:4:1", "7=0:30:1", "8=0:60:1"]
fold_column: fold
calibration: 0
settings:
  preset: paper
methods: [classifier, gaussian, ensemble, classifier-ensemble, mc-dropout, gp, trust-score, hybrid]
