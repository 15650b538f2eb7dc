# ELLIPSE: six analytic items of English learners' essays, learnt together over all prompts.
# docs/compare.md says where to get the data. This is the full protocol, for an accelerator.
data: data/ellipse/essays.csv
text: text
target: [cohesion, syntax, vocabulary, phraseology, grammar, conventions]
scale: "1:5:0.5"
folds: 5
calibration: 0
settings:
  preset: paper
methods: [classifier, gaussian, ensemble, classifier-ensemble, mc-dropout, gp, trust-score, hybrid]
