# What `jaxuq train` gives with no options on a CPU: three ASAP-SAS sets, one fold of five each.
data: data/asap-sas/train_rel_2.tsv
text: EssayText
target: Score1
per: EssaySet
questions: [1, 6, 9]
folds: 5
run_folds: 1
baseline: hybrid
methods: [hybrid]
