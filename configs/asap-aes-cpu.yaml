# asap-aes.yaml cut down for a CPU: 500 essays on the prompt scored 0 to 30, and two members.
data: data/asap-aes/essays.csv
text: text
target: score
per: prompt
questions: [7]
scale: ["1=2:12:1", "2=1:6:1", "3=0:3:1", "4=0:3:1", "5=0:4:1", "6=0:4:1", "7=0:30:1", "8=0:60:1"]
max_rows: 500
fold_column: fold
run_folds: 1
calibration: 0
settings:
  preset: fast
  members: 2
methods: [classifier, gaussian, ensemble, mc-dropout, gp, trust-score, hybrid]
