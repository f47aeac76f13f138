# How much replay does each method need? A search over replay budgets on MNIST, sequence A.
#
#   lethe-ray sweep sweeps/rts_budget.yaml
#
# The answer is the front of retention, suppression and replay_size in report.html and TensorBoard. The schedules are
# short ones, like those of rts_short.yaml. docs/results.md has the front.
name: rts_budget
scenario:
  type: continual
  data: {name: mnist}
  tasks: ciul_a
  training: {lr: 2e-3, schedule: one_cycle, epochs: 6} # the joint baseline
methods:
  er:
    samples_per_class: {values: [1, 5, 10, 50, 100, 500]}
    epochs: 3
    lr: 0.04
    momentum: 0.9
    schedule: cosine
    dropout: 0.3
  dgr: &dgr
    samples_per_class: {values: [10, 100, 5000]}
    epochs: 1
    lr: 1.5e-3
    momentum: 0.9
    schedule: cosine
    generator_epochs: 5
    generator_lr: 2e-3
    generator_schedule: one_cycle
    latent_size: 12
  sa:
    <<: *dgr
    samples_per_class: {values: [100, 5000]}
    ewc_lambda: {values: [1, 100]}
    forget_steps: 200
  ar:
    components: {values: [36, 100, 225]}
    sigma_reset: {values: [0.5, 1]}
    window: 40
    readout_lr: 0.5
  ewc:
    ewc_lambda: {values: [1, 100, 1e4]}
    fisher: authors
    epochs: 3
search:
  sampler: grid
  objectives: {retention: max, suppression: max, replay_size: min}
seeds: {search: [0], final: [1, 2, 3]}
resources: {runner: actor}
