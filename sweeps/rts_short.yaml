# The MNIST and Fashion-MNIST rows of Replay-To-Suppress's Table 3, on all of the data, with schedules short enough
# for a CPU. The options were chosen on validation, and are the same in all four scenarios.
#
#   lethe-ray sweep sweeps/rts_short.yaml
#
# It takes about an hour on two cores. docs/results.md sets its table beside the paper's.
name: rts_short
scenario:
  type: continual
  training: {lr: 2e-3, schedule: one_cycle, epochs: 6} # the joint baseline
matrix:
  scenario.data.name: [mnist, fashion_mnist]
  scenario.tasks: [ciul_a, ciul_b]
methods:
  exact: {}
  ar: {window: 40, readout_lr: 0.5, sigma_reset: 1}
  dgr: &dgr
    epochs: 1
    lr: 1.5e-3 # a higher rate retains less on sequence B
    momentum: 0.9
    schedule: cosine
    generator_epochs: 8
    generator_lr: 2e-3
    generator_schedule: one_cycle
    latent_size: 12
  er: {epochs: 3, lr: 0.04, momentum: 0.9, schedule: cosine, dropout: 0.3}
  sa: {<<: *dgr, generator_epochs: 5, forget_steps: 200}
  ewc: {epochs: 3, lr: 3e-4, ewc_lambda: {values: [100, 1e4, 1e6]}}
  ewc_authors: {type: ewc, epochs: 3, fisher: authors}
  sft: {epochs: 3, lr: 2e-3}
search: {sampler: grid}
seeds: {search: [0], final: [1, 2, 3]}
resources: {runner: actor}
