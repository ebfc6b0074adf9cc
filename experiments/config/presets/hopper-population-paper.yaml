# Three SAC learners with distillation on Hopper, as published (Hong, Nagarajan and Maeda, 2020)
env: Hopper-v5
algo: sac
steps: 1e6
num_envs: 1
precision: fp32
learner:
  hidden: 256
  critic_hidden: null
  depth: 2
  layer_norm: false
  activation: relu
  share_weights: false
  policy_output_scale: 1.0
  critic: local
  twin_critics: true
  lr: 3e-4
  critic_lr: null
  gamma: 0.99
  tau: 0.005
  batch_size: 256
  updates_per_step: 1
  update_every: 1
  temperature: 1.0
  learn_temperature: true
  entropy_target: -1.0
  estimator: exact
  other_actions: replay
  observation_scaling: none
  reward_scaling: none
  logit_penalty: 0
  weight_decay: 0
  critic_gradient_clip: null
  policy_gradient_clip: null
replay: {capacity: 1e6, start: 10_000, n_step: 1}
population:
  size: 3
  score: {source: training, window: 5, episodes: null, reset: false}
  selection:
    rule: uniform
    temperature: 1.0
    epsilon: "linear:500000,1.0,0.1"
    standardize: false
    floor: 0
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
    lr: 1e-3
    batch_size: 256
    epochs: 5
    batches: replay
    reinitialize: false
    recover: false
    audit_returns: false
    audit_after: null
    inherit_returns: false
    evaluate_first: false
eval: {every: 10_000, episodes: 20, final_episodes: 20}
log: {every: 1000}
