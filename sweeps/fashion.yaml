# LetheViT against FT on Fashion-MNIST: a small ViT learns from 9,000 images, then forgets 10% of them.
#
#   lethe-ray sweep sweeps/fashion.yaml
#
# It downloads the data (30 MB) and takes about 20 minutes on two cores. docs/results.md has its table.
name: fashion
scenario:
  type: one_shot
  data: {name: fashion_mnist, train_size: 10000}
  model:
    name: vit_tiny_patch16_224
    args: {img_size: 28, patch_size: 7, in_chans: 1, embed_dim: 64, depth: 3, num_heads: 4, mlp_ratio: 2}
  training: {optimizer: adamw, lr: 2e-3, schedule: one_cycle, epochs: 30, batch_size: 128}
  forget: {fraction: 0.1}
methods:
  lethevit:
    optimizer: adamw
    schedule: cosine
    epochs: 15
    lr: {min: 1e-3, max: 1e-2, log: true}
    cl_optimizer: sgd
    cl_lr: {min: 1e-3, max: 5e-2, log: true}
    cl_epochs: {min: 1, max: 3}
    mask_ratio: {values: [0.1, 0.2, 0.3]} # of 16 patches: 1, 3 or 4
    tau: {min: 0.03, max: 0.3, log: true}
  ft:
    optimizer: adamw
    schedule: cosine
    epochs: 15
    lr: {min: 1e-3, max: 1e-2, log: true}
search:
  sampler: tpe
  trials: 10
  objectives: {avg_gap: min, forget_gap: min, utility_gap: min} # the first picks the winner
seeds: {search: [0], final: [1, 2, 3]}
resources: {runner: actor}
