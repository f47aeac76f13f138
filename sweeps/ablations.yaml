# The ablations of LetheViT's Tables 3, 4, 5 and 11 at a small scale, on the scenario of baselines.yaml.
#
#   lethe-ray sweep sweeps/ablations.yaml
#
# It shares that sweep's data and reference models. docs/results.md has its table and its time.
name: ablations
scenario:
  type: one_shot
  data: {name: fashion_mnist, train_size: 5000, test_size: 5000}
  model:
    name: vit_tiny_patch16_224
    args: {img_size: 28, patch_size: 7, in_chans: 1, embed_dim: 64, depth: 3, num_heads: 4, mlp_ratio: 2}
  training: {optimizer: adamw, lr: 2e-3, schedule: one_cycle, epochs: 30, batch_size: 128}
  forget: {fraction: 0.1}
methods:
  lethevit: &lethevit
    type: lethevit
    optimizer: adamw
    schedule: cosine
    lr: {values: [2.5e-3, 5e-3]}
    cl_optimizer: sgd
    cl_lr: {values: [1e-3, 1e-2]}
    mask_ratio: 0.0625 # one of 16 patches; 0.2 is three, and 0.3 is four
  gaussian: {<<: *lethevit, fill: gaussian}
  ratio_20: {<<: *lethevit, mask_ratio: 0.2}
  ratio_30: {<<: *lethevit, mask_ratio: 0.3}
  hint_30: {<<: *lethevit, mask_ratio: 0.3, mask: hint}
  random: {<<: *lethevit, mask: random}
  features: {<<: *lethevit, contrast: features}
  cl1_ft9: {<<: *lethevit, cl_epochs: 1}
  cl5_ft5: {<<: *lethevit, cl_epochs: 5}
  cl9_ft1: {<<: *lethevit, cl_epochs: 9}
  cl2_only: {<<: *lethevit, epochs: 2, lr: 1e-3, cl_lr: {values: [1e-3, 3e-3, 1e-2, 3e-2]}}
search:
  sampler: grid
  objectives: {avg_gap: min}
seeds: {search: [0], final: [1, 2, 3]}
resources: {runner: actor}
