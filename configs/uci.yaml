# Every regression method on five UCI sets. docs/compare.md says where to get the data.
target: y
features: [x1, x2, x3, x4, x5, x6, x7, x8]
tables:
  - {data: data/uci/concrete.csv, splits: data/uci/concrete.splits.json}
  - data: data/uci/energy.csv
    splits: data/uci/energy.splits.json
    # x2 is x3 + 2 x4, and fisher refuses a feature that follows from the others.
    features: [x1, x3, x4, x5, x6, x7, x8]
  - {data: data/uci/kin8nm.csv, splits: data/uci/kin8nm.splits.json}
  - data: data/uci/wine.csv
    splits: data/uci/wine.splits.json
    features: [x1, x2, x3, x4, x5, x6, x7, x8, x9, x10, x11]
  - data: data/uci/yacht.csv
    splits: data/uci/yacht.splits.json
    features: [x1, x2, x3, x4, x5, x6]
run_folds: 5
methods:
  - ensemble
  - {method: ensemble, label: plain, settings: {bins: 0}}
  - repulsive
  - batch-ensemble
  - sngp
  - laplace
  - swag
  - mc-dropout
  - bnn
  - {method: gp, max_train_rows: 1000}
  - sparse-gp
  - deep-gp
  - fisher
