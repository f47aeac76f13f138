# Mimic and a leading method of leaderboard.yaml, on a pretrained network with batch norm.
# ResNet-18 learns from 1,350 images of CIFAR-10 at 32 px, then forgets 10%.
#
#   lethe-ray sweep sweeps/leaderboard_resnet.yaml
#
# It downloads the data (170 MB) and the weights (47 MB). docs/results.md has its table and its time.
name: leaderboard_resnet
scenario:
  data: {name: cifar10, train_size: 1500, test_size: 1000}
  model: {name: resnet18.a1_in1k, pretrained: true, input_size: 32}
  training: {optimizer: adamw, lr: 1e-3, schedule: one_cycle, epochs: 15, batch_size: 64}
  forget: {fraction: 0.1}
methods:
  mimic: {search: default}
  mimic_untuned: {type: mimic}
  neggrad_plus: {search: default, epochs: 2}
search: {trials: 4, objectives: {avg_gap: min}}
seeds: {search: [0], final: [1, 2, 3]}
resources: {runner: actor}
