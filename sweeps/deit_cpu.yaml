# LetheViT on the paper's model, at a size for two CPU cores: DeiT-T, pretrained on ImageNet, learns from 1,350 images
# of CIFAR-10 at 96 px, then forgets 20%. LetheViT meets FT, SalUn and Q-MUL, with six trials each.
#
#   python -m lethe_ray.sweep sweeps/deit_cpu.yaml
#
# It downloads the data (170 MB) and the weights (23 MB). docs/results.md has its table and its time.
# Below 96 px, DeiT-T loses most of what it was pretrained on. A forget set of 10% would be too small to rank methods.
# The methods use AdamW. With the paper's SGD, FT does nothing to a model that fits its images, until it wrecks it.
name: deit_cpu
scenario:
  type: one_shot
  data: {name: cifar10, train_size: 1500, test_size: 1000}
  model: {name: deit_tiny_patch16_224, pretrained: true, args: {img_size: 96}}
  training: {optimizer: sgd, lr: 3e-3, schedule: one_cycle, epochs: 8, batch_size: 32}
  forget: {fraction: 0.2}
methods:
  ft: &recipe {optimizer: adamw, schedule: cosine, epochs: 4, batch_size: 32, lr: {min: 1e-4, max: 8e-4, log: true}}
  salun: {<<: *recipe, lr: {min: 2e-5, max: 4e-4, log: true}, trainable_ratio: {min: 0.1, max: 0.9}}
  qmul: {<<: *recipe, lr: {min: 3e-5, max: 8e-4, log: true}}
  lethevit:
    <<: *recipe
    cl_optimizer: sgd # AdamW at the fine-tuning's rate takes the model to chance in one contrastive epoch
    cl_lr: 3e-3
    mask_ratio: {values: [0.05, 0.1, 0.2, 0.3]} # 1, 3, 7 and 10 of 36 patches
    tau: {min: 0.03, max: 1, log: true}
    cl_epochs: {min: 1, max: 2}
search:
  sampler: tpe
  trials: 6
  objectives: {avg_gap: min}
seeds: {search: [0], final: [1, 2, 3]}
resources: {runner: actor}
