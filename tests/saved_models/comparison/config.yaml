data: line.csv
features: x
target: y
methods: [fisher]
folds: 2
calibration: 0
