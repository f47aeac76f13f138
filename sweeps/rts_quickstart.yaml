# The six methods of Replay-To-Suppress and our `exact` on scikit-learn's digits, through the paper's sequence A:
# learn 0-5, suppress 0-2, learn 6 and 7, suppress 3 and 4, learn 8, suppress 5, learn 9.
#
#   lethe-ray sweep sweeps/rts_quickstart.yaml
#
# It downloads nothing and takes under two minutes on two cores. docs/results.md has its table.
name: rts_quickstart
scenario:
  type: continual
  data: {name: digits}
  model: {name: dnn1}
  tasks: ciul_a
  training: {lr: 1e-3, epochs: 30} # the joint baseline
methods:
  exact: {}
  er: &er
    samples_per_class: {values: [2, 10, 50]}
    epochs: 20
    lr: 0.02
    momentum: 0.9
  dgr: &dgr
    samples_per_class: {values: [5, 100]}
    epochs: 10
    lr: 0.02
    momentum: 0.9
    generator_epochs: 45
    generator_lr: 2e-3
  sa: {<<: *dgr, samples_per_class: 100, forget_steps: 50, forget_samples: 500, rehearsal_size: 1000}
  ar:
    components: {values: [49, 100]}
    sigma_reset: 1
    window: 20
    readout_lr: 0.3
  ewc:
    ewc_lambda: {values: [100, 1e6]}
    epochs: 10
    lr: 3e-4
  sft: {epochs: 20, lr: 3e-3}
  no_filter: {<<: *er, type: er, samples_per_class: 50, rts_filter: false} # the control: it ignores the requests
search:
  sampler: grid
  objectives: {retention: max, suppression: max, replay_size: min} # the first picks the winner
seeds: {search: [0], final: [1, 2, 3]}
resources: {runner: actor}
