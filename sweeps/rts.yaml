# Table 3 of "Continual Unlearning through Memory Suppression": four data sets, both sequences, ten seeds.
#
#   lethe-ray sweep sweeps/rts.yaml
#   lethe-ray sweep sweeps/rts.yaml --set scenario.data.name=mnist     # one data set
#
# Every default is the paper's for the data at hand, the networks and the encoder of CIFAR-10 and SVHN included.
# It needs a GPU. rts_short.yaml fits two cores, and docs/results.md has the tables of both.
name: rts
scenario:
  type: continual
matrix:
  scenario.data.name: [mnist, fashion_mnist, svhn, cifar10]
  scenario.tasks: [ciul_a, ciul_b]
methods: {ar: {}, dgr: {}, er: {}, sa: {}, ewc: {}, sft: {}}
seeds: {search: [0], final: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}
resources: {runner: actor}
