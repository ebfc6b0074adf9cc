# PPO in a league on the twin of PettingZoo's Connect Four
env: covey/connect_four-v3
sides: [player_0, player_1]
algo: ppo
steps: 10_500_000
num_envs: 128
league: {present: 0.9}
learner:
  encoder: board
  hidden: 96
  rollout: 64
  epochs: 2
  batch_size: 512
  gamma: 0.85  # a threat is answered within a few moves
  gae_lambda: 0.6
  entropy_weight: 0.3  # with the usual 0.01 it learns a few openings, and is lost outside them
eval: {every: 500_000}
log: {every: 50_000}
checkpoint: {every: 1_000_000}
