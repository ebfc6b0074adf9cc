env: CartPole-v1
env_args: {}
wrappers:
  time_limit: null
  termination_is_time_limit: null
  delay_reward: 0
  observation_noise: 0.0
  atari: false
  frame_stack: 1
  clip_reward: false
roles: null
algo: r2d2
steps: 60
stop_at_return: null
seed: 0
init_from: null
num_envs: 2
workers: 0
actors: 0
ray:
  address: null
  timeout: 30
  cpus: null
  gpus: null
  chunk: null
  sync: 100
  evaluators: 1
env_timeout: 60
threads: 1
device: cpu
precision: fp32
out: format-1/r2d2-iqn
report: false
learner:
  hidden: 4
  depth: 2
  layer_norm: true
  activation: relu
  share_weights: false
  encoder: none
  lr: 0.002
  gamma: 0.99
  batch_size: 8
  observation_scaling: running
  observation_clip: 10.0
  reward_scaling: scale
  tau: 0.05
  updates_per_step: 0.25
  update_every: 1
  bonus: 0.0
  bonus_lr: 0.001
  head: iqn
  atoms: 51
  support:
  - -100.0
  - 100.0
  quantiles: 8
  dueling: true
  noisy: false
  mixer: none
  double: true
  munchausen: false
  pal: false
  gap_weight: 0.9
  munchausen_temperature: 0.03
  huber: 10.0
  gradient_clip: 10.0
  target_every: null
  epsilon: linear:10000,1,0.05
  lstm: true
  sequence: 4
  burn_in: 4
  overlap: 0.5
  priority_mix: 0.9
replay:
  capacity: 100
  start: 20
  n_step: 5
  prioritized: true
  alpha: 0.6
  beta: linear:100000,0.4,1
  epsilon: 0.001
population:
  size: 1
  members: null
  score:
    source: training
    window: 5
    role: null
  selection:
    rule: softmax
    temperature: 1.0
    epsilon: 0.1
    standardize: true
    floor: 0.3
    every: null
  transfer:
    method: distill
    trigger: fixed
    every: 5000
    threshold: 0.8
    least_gap: 1000
    teacher: best
    parts: both
    loss: plain
    kl_weight: 0.8
    lr: 0.001
    batch_size: 256
    epochs: 5
    batches: 60
    reinitialize: false
    inherit_returns: false
    evaluate_first: false
    perturb: []
    perturb_factor: 1.25
    audit_returns: false
eval:
  every: 1000
  episodes: 1
  final_episodes: 1
  copies: 10
  max_length: 10000
  video: false
log:
  every: 20
checkpoint:
  every: 50000
  seconds: 600
