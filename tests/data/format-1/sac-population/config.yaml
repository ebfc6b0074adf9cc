env: Pendulum-v1
env_args: {}
wrappers:
  time_limit: 13
  termination_is_time_limit: null
  delay_reward: 3
  observation_noise: 0.01
  atari: false
  frame_stack: 1
  clip_reward: false
roles: null
algo: sac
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
out: format-1/sac-population
report: false
learner:
  hidden: 4
  depth: 2
  layer_norm: true
  activation: relu
  share_weights: false
  encoder: none
  lr: 0.001
  gamma: 0.99
  batch_size: 8
  observation_scaling: running
  observation_clip: 10.0
  reward_scaling: scale
  tau: 0.01
  updates_per_step: 0.25
  update_every: 1
  bonus: 0.0
  bonus_lr: 0.001
  critic_hidden: null
  policy_output_scale: 1.0
  critic: local
  heads: 4
  twin_critics: true
  critic_lr: null
  logit_penalty: 0.0
  weight_decay: 0.0
  critic_gradient_clip: null
  policy_gradient_clip: null
  temperature: 0.1
  learn_temperature: true
  entropy_target: -1.0
  entropy_share: 0.3
  estimator: exact
  other_actions: replay
replay:
  capacity: 100
  start: 20
  n_step: 3
  prioritized: false
  alpha: 0.6
  beta: linear:100000,0.4,1
  epsilon: 0.001
population:
  size: 2
  members:
  - hidden: null
    depth: null
    heads: null
    layer_norm: null
    lr: null
    tau: null
    gamma: null
    entropy_target: null
    entropy_share: null
  - hidden: 6
    depth: null
    heads: null
    layer_norm: null
    lr: null
    tau: null
    gamma: null
    entropy_target: null
    entropy_share: null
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
    every: 40
    threshold: 0.8
    least_gap: 1000
    teacher: best
    parts: both
    loss: plain
    kl_weight: 0.8
    lr: 0.001
    batch_size: 16
    epochs: 1
    batches: 2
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
