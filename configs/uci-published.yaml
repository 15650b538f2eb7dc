# The published protocol: all 20 splits of each set, and no rows held out for ranges.
target: y
features: [x1, x2, x3, x4, x5, x6, x7, x8]
tables:
  - {data: data/uci/concrete.csv, splits: data/uci/concrete.splits.json}
  - data: data/uci/energy.csv
    splits: data/uci/energy.splits.json
  - {data: data/uci/kin8nm.csv, splits: data/uci/kin8nm.splits.json}
  - data: data/uci/wine.csv
    splits: data/uci/wine.splits.json
    features: [x1, x2, x3, x4, x5, x6, x7, x8, x9, x10, x11]
  - data: data/uci/yacht.csv
    splits: data/uci/yacht.splits.json
    features: [x1, x2, x3, x4, x5, x6]
calibration: 0
methods:
  - ensemble
  - {method: ensemble, label: plain, settings: {bins: 0}}
