env: Pendulum-v1
env_args: {}
wrappers:
  time_limit: 7
  termination_is_time_limit: null
  delay_reward: 0
  observation_noise: 0.0
  atari: false
  frame_stack: 1
  clip_reward: false
  team: null
  follow_absent: true
  reset_options: null
  action_masks: true
  joint_actions: 64
roles: null
algo: sac
steps: 60
stop_at_return: null
seed: 0
init_from: null
fork_from: null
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
eager: false
out: sac-search
report: false
learner:
  hidden: 4
  depth: 2
  layer_norm: true
  activation: relu
  share_weights: false
  encoder: none
  network: null
  extra_loss: null
  lstm: false
  sequence: 16
  lr: 0.001
  gamma: 0.99
  batch_size: 8
  observation_scaling: running
  observation_clip: 10.0
  reward_scaling: robust
  tau: 0.01
  updates_per_step: 0.25
  update_every: 1
  bonus: 0.0
  bonus_lr: 0.001
  burn_in: 4
  overlap: 0.5
  priority_mix: 0.9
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
  members: null
  search:
    n_step:
      uniform:
      - 1.0
      - 3.0
    updates_per_step:
      log:
      - 0.2
      - 0.5
  score:
    source: evaluation
    window: 5
    role: null
    episodes: by_length
    reset: true
  selection:
    rule: softmax
    temperature: 1.0
    epsilon: 0.1
    standardize: true
    floor: 0.3
    every: null
  transfer:
    method: copy_or_distill
    trigger: fixed
    every: 34
    delay: 0
    threshold: 0.8
    least_gap: 1000
    teacher: best
    students: worst
    share: 0.25
    parts: both
    loss: plain
    kl_weight: 0.8
    lr: 0.001
    batch_size: 256
    epochs: 5
    batches: 60
    reinitialize: false
    recover: true
    pull: 0.0
    pull_steps: null
    inherit_returns: false
    evaluate_first: true
    perturb: []
    perturb_factor: 1.5
    redraw: 0.1
    audit_returns: false
    audit_after: null
teachers:
  runs: []
  weight: linear:20000,1,0
  only: false
  replay: false
eval:
  every: 1000
  episodes: 1
  final_episodes: 1
  copies: 10
  max_length: 10000
  deterministic: true
  video: false
  env_args: {}
  objective: return
  minimize: false
log:
  every: 20
  info:
    sum: []
    mean: []
  trackers: []
callbacks: []
checkpoint:
  every: 50000
  seconds: 600
