# Mimic, LetheViT and FT on scikit-learn's digits: a very small ViT learns from 1,168 images, then forgets half.
#
#   lethe-ray sweep sweeps/quickstart.yaml
#
# It downloads nothing and takes about three minutes on two cores. docs/results.md has its table.
name: quickstart
scenario:
  type: one_shot
  data: {name: digits}
  model:
    name: vit_tiny_patch16_224
    args: {img_size: 8, patch_size: 2, in_chans: 1, embed_dim: 48, depth: 2, num_heads: 4, mlp_ratio: 2}
  training: {optimizer: adamw, lr: 3e-3, schedule: one_cycle, epochs: 40, batch_size: 64}
  forget: {fraction: 0.5}
methods:
  mimic: {} # nothing is searched, so it runs once
  lethevit:
    optimizer: adamw
    schedule: cosine
    batch_size: 64
    epochs: 10
    lr: {min: 1e-3, max: 2e-2, log: true}
    cl_optimizer: sgd
    cl_lr: {min: 1e-3, max: 2e-2, log: true}
    cl_epochs: {min: 1, max: 3}
    mask_ratio: {values: [0.1, 0.2, 0.3]} # of 16 patches: 1, 3 or 4
    tau: {min: 0.03, max: 0.3, log: true}
  ft:
    optimizer: adamw
    schedule: cosine
    batch_size: 64
    epochs: 10
    lr: {min: 1e-3, max: 2e-2, log: true}
search:
  sampler: tpe
  trials: 20
  objectives: {avg_gap: min, forget_gap: min, utility_gap: min} # the first picks the winner
seeds: {search: [0], final: [1, 2, 3]}
resources: {runner: actor}
