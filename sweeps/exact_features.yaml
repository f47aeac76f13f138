# `exact` against replay on DINOv2's features of CIFAR-100: ten tasks of ten classes, and nine requests of two.
#
#   lethe-ray sweep sweeps/exact_features.yaml
#   lethe-ray sweep sweeps/exact_features.yaml --set name=cifar10 scenario.data.name=cifar10 scenario.tasks=ciul_a
#
# It fits a CPU. docs/results.md has its tables.
name: exact_features
scenario:
  type: continual
  data: {name: cifar100, train_size: 15000, test_size: 3000}
  encoder: {name: vit_small_patch14_dinov2.lvd142m, args: {img_size: 84}}
  model: {name: dnn1}
  training: {lr: 2e-3, schedule: one_cycle, epochs: 30} # the joint baseline
  tasks:
    - learn: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    - learn: [10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
    - suppress: [0, 5]
    - learn: [20, 21, 22, 23, 24, 25, 26, 27, 28, 29]
    - suppress: [10, 15]
    - learn: [30, 31, 32, 33, 34, 35, 36, 37, 38, 39]
    - suppress: [20, 25]
    - learn: [40, 41, 42, 43, 44, 45, 46, 47, 48, 49]
    - suppress: [30, 35]
    - learn: [50, 51, 52, 53, 54, 55, 56, 57, 58, 59]
    - suppress: [40, 45]
    - learn: [60, 61, 62, 63, 64, 65, 66, 67, 68, 69]
    - suppress: [50, 55]
    - learn: [70, 71, 72, 73, 74, 75, 76, 77, 78, 79]
    - suppress: [60, 65]
    - learn: [80, 81, 82, 83, 84, 85, 86, 87, 88, 89]
    - suppress: [70, 75]
    - learn: [90, 91, 92, 93, 94, 95, 96, 97, 98, 99]
    - suppress: [80, 85]
methods:
  exact: {}
  er: &er {samples_per_class: 100, epochs: 15, optimizer: adam, lr: {values: [3e-4, 1e-3, 3e-3]}, schedule: cosine}
  er_10: {<<: *er, type: er, samples_per_class: 10}
search: {sampler: grid, objectives: {retention: max, suppressed_acc: min, stored_bytes: min}}
seeds: {search: [0], final: [1, 2, 3]}
resources: {runner: actor}
