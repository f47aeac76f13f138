# What LetheViT's contrastive phase and its attention add, on pretrained DeiT-T at 224 px with the paper's 9 of 196
# patches masked. The model learns from 4,500 images of CIFAR-100, then forgets 10%.
#
#   lethe-ray sweep sweeps/deit_ablations.yaml
#
# It needs a GPU. docs/results.md has its table and its time.
name: deit_ablations
scenario:
  type: one_shot
  data: {name: cifar100, train_size: 5000, test_size: 2000}
  model: {name: deit_tiny_patch16_224, pretrained: true}
  training: {optimizer: sgd, lr: 5e-3, epochs: 15, batch_size: 128, augment: true}
  forget: {fraction: 0.1}
methods:
  # Twelve trials each, with AdamW for the fine-tuning, and SGD at a learning rate of its own before that.
  ft:
    optimizer: adamw
    schedule: cosine
    lr: {values: [1e-4, 2e-4, 3e-4, 4e-4, 5e-4, 6e-4, 7e-4, 8e-4, 1e-3, 1.2e-3, 1.5e-3, 2e-3]}
  lethevit: &tuned
    type: lethevit
    optimizer: adamw
    schedule: cosine
    lr: &second {values: [2e-4, 5e-4, 1e-3]}
    cl_optimizer: sgd
    cl_lr: &first {values: [3e-4, 1.5e-3, 6e-3, 0.025]}
  random_mask: {<<: *tuned, mask: random}
  features: {<<: *tuned, contrast: features}
  ga_ft: {optimizer: adamw, schedule: cosine, lr: *second, ga_optimizer: sgd, ga_lr: *first}
  # The paper's recipe: one constant learning rate for both phases.
  paper_lethevit: {type: lethevit, lr: &constant {values: [1e-3, 3e-3, 0.01, 0.03]}}
  paper_ft: {type: ft, lr: *constant}
  cl_only: {type: lethevit, epochs: 2, lr: *constant}
search:
  sampler: grid
  objectives: {avg_gap: min}
seeds: {search: [0], final: [1, 2, 3, 4, 5]}
resources: {runner: actor, gpus_per_trial: 0.33, compile: true}
