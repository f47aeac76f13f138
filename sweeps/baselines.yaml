# Ten one-shot methods with equal budgets: a small ViT learns from 4,500 images of Fashion-MNIST, then forgets 10%.
#
#   lethe-ray sweep sweeps/baselines.yaml
#
# It downloads the data (30 MB). It takes about 45 minutes on two cores. leaderboard.yaml has every method.
# The paper's rates are for pretrained models under SGD, so these ranges are wider and higher.
name: baselines
scenario:
  type: one_shot
  data: {name: fashion_mnist, train_size: 5000, test_size: 5000}
  model:
    name: vit_tiny_patch16_224
    args: {img_size: 28, patch_size: 7, in_chans: 1, embed_dim: 64, depth: 3, num_heads: 4, mlp_ratio: 2}
  training: {optimizer: adamw, lr: 2e-3, schedule: one_cycle, epochs: 30, batch_size: 128}
  forget: {fraction: 0.1}
methods:
  ft: {optimizer: adamw, schedule: cosine, lr: &rate {min: 5e-4, max: 2e-2, log: true}}
  ga: {lr: {min: 1e-4, max: 1e-2, log: true}}
  iu: {alpha: {min: 0.3, max: 20, log: true}}
  rl: {optimizer: adamw, schedule: cosine, lr: *rate}
  l1_sparse: {optimizer: adamw, schedule: cosine, lr: *rate, gamma: {min: 1e-6, max: 1e-3, log: true}}
  salun: {optimizer: adamw, schedule: cosine, lr: *rate, trainable_ratio: {min: 0.1, max: 0.9}}
  lotus:
    schedule: cosine
    epochs: 10
    batch_size: 128
    lr: {min: 1e-5, max: 1e-2, log: true}
    alpha: {min: 2, max: 16, log: true}
    retain_ratio: {values: [0.3, 1]}
  qmul: {optimizer: adamw, schedule: cosine, lr: *rate}
  ga_ft:
    optimizer: adamw
    schedule: cosine
    lr: *rate
    ga_optimizer: sgd
    ga_lr: &first {min: 1e-4, max: 1e-1, log: true}
  lethevit:
    optimizer: adamw
    schedule: cosine
    lr: *rate
    cl_optimizer: sgd
    cl_lr: *first
    mask_ratio: 0.0625 # one of 16 patches, the nearest to the paper's 5%
search:
  sampler: tpe
  trials: 12
  objectives: {avg_gap: min}
seeds: {search: [0], final: [1, 2, 3]}
resources: {runner: actor}
