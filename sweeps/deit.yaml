# LetheViT's own experiment: DeiT-T, pretrained on ImageNet, forgets 10% of Tiny-ImageNet.
# The grid is the paper's: learning rates from appendix A.1, mask ratios from Table 3, CL/FT splits from Table 4.
#
#   python -m lethe_ray.sweep sweeps/deit.yaml
#
# It downloads the data (237 MB) and the weights. It needs GPUs: 9 references of 45 epochs and 117 runs of 10, on
# 90,000 images at 224 px. The paper reports avg_gap 2.79 for LetheViT and 6.29 for FT. We have run this file only
# scaled down; docs/results.md has that command.
name: deit
scenario:
  type: one_shot
  data: {name: tiny_imagenet}
  model: {name: deit_tiny_patch16_224, pretrained: true}
  training: {optimizer: sgd, lr: 1e-3, epochs: 45, batch_size: 128, augment: true}
  forget: {fraction: 0.1}
methods:
  lethevit:
    epochs: 10
    lr: {values: [1e-4, 1e-3, 1e-2]}
    mask_ratio: {values: [0.05, 0.1, 0.2, 0.3]}
    cl_epochs: {min: 1, max: 9}
    tau: 0.07
  ft:
    epochs: 10
    lr: {values: [1e-4, 1e-3, 1e-2]}
search:
  sampler: grid
  objectives: {avg_gap: min, seconds: min}
seeds: {search: [0], final: [1, 2, 3]}
resources: {runner: train}
