# The six methods of Replay-To-Suppress on the features of an ImageNet ResNet-18, with schedules that fit a CPU.
#
#   lethe-ray sweep sweeps/rts_latent.yaml
#   lethe-ray sweep sweeps/rts_latent.yaml --set scenario.data.name=svhn
#
# This is not the paper's encoder, so its figures cannot be set beside Table 3. docs/results.md has them.
name: rts_latent
scenario:
  type: continual
  data: {name: cifar10, train_size: 3000, test_size: 1000}
  encoder: {name: resnet18.a1_in1k, size: 128}
  model: {name: dnn1}
  tasks: ciul_a
  training: {lr: 1e-3, schedule: one_cycle, epochs: 20} # the joint baseline
methods:
  ar: {components: 100, sigma_reset: 1, window: 20, readout_lr: 0.5, stretch: false}
  dgr: &dgr {epochs: 10, lr: 0.02, momentum: 0.9, generator_epochs: 10, generator_lr: 1e-3, latent_size: 12}
  er: {epochs: 15, lr: 0.02, momentum: 0.9}
  sa: {<<: *dgr, forget_steps: 30, forget_samples: 500, rehearsal_size: 1000}
  ewc: {epochs: 10, lr: 1e-3}
  sft: {epochs: 10, lr: 3e-3}
seeds: {search: [0], final: [1, 2, 3]}
resources: {runner: actor}
