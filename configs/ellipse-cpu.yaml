# ellipse.yaml cut down for a CPU: 500 essays, one fold of five, and two members.
data: data/ellipse/essays.csv
text: text
target: [cohesion, syntax, vocabulary, phraseology, grammar, conventions]
scale: "1:5:0.5"
max_rows: 500
folds: 5
run_folds: 1
calibration: 0
settings:
  preset: fast
  members: 2
  epochs: 4
methods: [classifier, gaussian, ensemble, mc-dropout, gp, trust-score, hybrid]
