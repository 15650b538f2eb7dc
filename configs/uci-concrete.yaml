# UCI concrete on its 20 standard splits. docs/measurement.md says where to get the data.
data: data/uci/concrete.csv
splits: data/uci/concrete.splits.json
features: [x1, x2, x3, x4, x5, x6, x7, x8]
target: y
methods:
  # The published protocol holds out no rows. The others give 20% to their ranges.
  - {method: ensemble, label: ensemble-all-rows, settings: {calibration: 0}}
  - ensemble
  - mc-dropout
  - bnn
  - {method: gp, run_folds: 5, max_train_rows: 2000}
  - {method: sparse-gp, run_folds: 5}
  - {method: deep-gp, run_folds: 5}
  - fisher
