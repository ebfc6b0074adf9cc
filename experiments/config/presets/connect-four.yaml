# PPO in a league on the twin of PettingZoo's Connect Four
env: covey/connect_four-v3
sides: [player_0, player_1]
algo: ppo
steps: 5_000_000
num_envs: 128
league: true
learner:
  rollout: 64
  epochs: 2
  batch_size: 512
  lr: 1e-3
  entropy_weight: 0.03
eval: {every: 250_000}
log: {every: 50_000}
checkpoint: {every: 1_000_000}
