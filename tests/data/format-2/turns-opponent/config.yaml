env: games:Turns
env_args: {}
wrappers:
  time_limit: null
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
sides:
  a:
    agents:
    - a
    algo: null
    learner: {}
    replay: {}
  b:
    agents:
    - b
    algo: null
    learner: {}
    replay: {}
opponents:
  b: random
league: false
algo: ppo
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
out: turns-opponent
report: false
learner:
  hidden: 4
  depth: 2
  layer_norm: true
  activation: relu
  share_weights: true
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
  critic: local
  critic_lr: null
  rollout: 4
  epochs: 2
  gae_lambda: 0.9
  ratio_clip: 0.2
  standardize_advantages: true
  entropy_weight: 0.01
  initial_std: 0.6
  gradient_clip: 0.5
replay:
  capacity: 100
  start: 20
  n_step: 1
  prioritized: false
  alpha: 0.6
  beta: linear:100000,0.4,1
  epsilon: 0.001
population:
  size: 1
  members: null
  search: {}
  score:
    source: training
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
    method: distill
    trigger: fixed
    every: 5000
    delay: 0
    threshold: 0.8
    least_gap: 1000
    teacher: best
    students: all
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
    perturb_factor: 1.25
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
  copies: 32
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
