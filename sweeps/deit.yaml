# LetheViT's own experiment: DeiT-T, pretrained on ImageNet, forgets 10% of Tiny-ImageNet.
# The grid is the paper's: learning rates from appendix A.1, mask ratios from Table 3, CL/FT splits from Table 4.
# The paper fixes tau at 0.07, and we add a value on each side.
#
#   python -m lethe_ray.sweep sweeps/deit.yaml
#
# It downloads the data (237 MB) and the weights. The paper reports avg_gap 2.79 for LetheViT and 6.29 for FT.
#
# Cost: 9 references of 45 epochs and 333 runs of 10, on 90,000 images at 224 px, which trains on 185 million images.
# At the paper's pace, an hour for a Retrain, that is about 45 hours of one RTX 4090. With
# `--set methods.lethevit.tau=0.07` it is 117 runs and 22 hours.
# We have run this file only scaled down. deit_cpu.yaml is its version for a CPU.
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
    tau: {values: [0.03, 0.07, 0.2]}
  ft:
    epochs: 10
    lr: {values: [1e-4, 1e-3, 1e-2]}
search:
  sampler: grid
  objectives: {avg_gap: min, seconds: min}
seeds: {search: [0], final: [1, 2, 3]}
resources: {runner: train}
