# What a population gains from each kind of transfer, on HalfCheetah with prompt and with delayed reward
# The members are narrow `control` learners, whose rates decay over the run. For a longer one:
#   covey sweep distillation-ablation steps=1e5 learner.lr_scale=linear:1e5,1.6,0.02 out=runs/long
base:
  env: HalfCheetah-v5
  algo: sac
  steps: 32_000
  num_envs: 2
  learner:
    hidden: 64
    lr: 1e-3
    lr_scale: linear:32000,1.6,0.02
    gamma: 0.995
    horizon_scale: linear:70000,0.25,1
    tau: 0.02
    entropy_target: -0.5
    batch_size: 128
    updates_per_step: 0.5
  replay: {start: 3000, recency: "linear:100000,1,3.5"}
  population:
    size: 3
    selection: {rule: softmax}
    transfer: {method: distill, every: 5000, batch_size: 128}
  eval: {every: 4000, episodes: 1, final_episodes: 10, keep: last}
tasks:
  HalfCheetah: {replay.n_step: 3}
  HalfCheetah, reward every 10 steps: {wrappers.delay_reward: 10, replay.n_step: 4}
variants:
  single: {population.size: 1}
  single, more updates: {population.size: 1, learner.updates_per_step: 2}  # a population's CPU time
  ensemble: {population.transfer.method: none}
  distillation:
  random teacher: {population.transfer.teacher: random}
  worst teacher: {population.transfer.teacher: worst}
  ensemble teacher: {population.transfer.teacher: ensemble}
  pull: {population.transfer.pull: 1}
  copy: {population.transfer.method: copy}
  mutual: {population.transfer.method: mutual}
  resets: {population.transfer.method: reset}
  taught resets: {population.transfer: {students: in_turn, reinitialize: true}}
seeds: 5
