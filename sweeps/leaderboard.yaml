# Every one-shot method with its default search space and the same budget, on random and on memorised images.
# A small ViT learns from 1,350 images of Fashion-MNIST, then forgets 20%.
#
#   lethe-ray sweep sweeps/leaderboard.yaml
#
# It downloads the data (30 MB). docs/results.md has its table and its time, and the same sweep on CIFAR-100.
name: leaderboard
scenario:
  data: {name: fashion_mnist, train_size: 1500, test_size: 1500}
  model:
    name: vit_tiny_patch16_224
    args: {img_size: 28, patch_size: 7, in_chans: 1, embed_dim: 48, depth: 3, num_heads: 4, mlp_ratio: 2}
  training: {optimizer: adamw, lr: 2e-3, schedule: one_cycle, epochs: 50, batch_size: 64}
  forget: {fraction: 0.2}
matrix:
  scenario.forget.pick: [random, memorised]
methods:
  mimic: &default {search: default}
  mimic_untuned: {type: mimic}
  ft: *default
  ga: *default
  ga_ft: *default
  iu: *default
  rl: *default
  l1_sparse: *default
  salun: *default
  lotus: *default
  qmul: *default
  lethevit: *default
  neggrad_plus: *default
  scrub: *default
  ssd: *default
  bad_teacher: *default
  amun: *default
  cf_k: *default
  eu_k: *default
  masked_distill: *default
  perturb: *default
  shuffle_control: *default
search: {trials: 6, objectives: {avg_gap: min}}
seeds: {search: [0], final: [1, 2, 3]}
resources: {runner: actor}
