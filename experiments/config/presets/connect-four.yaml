# PPO in a league on PettingZoo's Connect Four, which needs pygame: pip install 'covey[games]'
env: classic/connect_four-v3
algo: ppo
steps: 1_500_000
num_envs: 64
league: {every: 50_000}
learner:
  rollout: 64
  epochs: 3
  batch_size: 512
  entropy_weight: 0.03
eval: {every: 150_000}
log: {every: 25_000}
checkpoint: {every: 500_000}
