# The leading methods of leaderboard.yaml and its control, on a pretrained backbone.
# DeiT-T learns from 900 images of CIFAR-10 at 80 px, then forgets 20%.
#
#   lethe-ray sweep sweeps/leaderboard_deit.yaml
#
# It downloads the data (170 MB) and the weights (23 MB). docs/results.md has its table and its time.
name: leaderboard_deit
scenario:
  data: {name: cifar10, train_size: 1000, test_size: 600}
  model: {name: deit_tiny_patch16_224, pretrained: true, args: {img_size: 80}}
  training: {optimizer: sgd, lr: 3e-3, schedule: one_cycle, epochs: 8, batch_size: 32}
  forget: {fraction: 0.2}
methods:
  mimic: {search: default}
  mimic_untuned: {type: mimic}
  ft: &default {search: default, epochs: 3, batch_size: 32}
  qmul: *default
  amun: *default
  neggrad_plus: *default
  shuffle_control: *default
search: {trials: 4, objectives: {avg_gap: min}}
seeds: {search: [0], final: [1, 2, 3]}
resources: {runner: actor}
