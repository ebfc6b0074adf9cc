# Four learners that train a team centrally and two independent ones, on the twins of spread and foraging
base:
  eval: {every: 100_000}
  log: {every: 50_000}
  checkpoint: {every: 1_000_000}
  report: false
tasks:
  spread:
    env: covey/simple_spread-v4
    steps: 5_000_000
    learner.gamma: 0.8
  foraging 8x8:
    env: covey/Foraging-8x8-2p-2f-coop-v3
    steps: 2_000_000
    eval.deterministic: false
  foraging 10x10:
    env: covey/Foraging-10x10-3p-3f-v3
    env_args: {older_rules: true}
    steps: 2_000_000
    eval.deterministic: false
variants:
  maac: {algo: maac}
  mappo: {algo: mappo}
  maddpg: {algo: maddpg}
  qmix: {algo: qmix, learner: {td_lambda: 0.5, updates_per_step: 0.025}}
  independent sac: {algo: sac}
  independent ppo: {algo: ppo}
seeds: 3
