data: comparison/answers.csv
text: answer
target: score
methods: [ensemble, gaussian]
folds: 2
settings: {encoder: encoder, members: 2, epochs: 1}
