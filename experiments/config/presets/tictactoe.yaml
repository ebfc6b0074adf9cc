# DQN in self-play on PettingZoo's tic-tac-toe, which needs pygame: pip install 'covey[games]'
env: classic/tictactoe-v3
algo: dqn
steps: 400_000
num_envs: 32
learner:
  hidden: 128
  batch_size: 256
  updates_per_step: 0.05
  epsilon: "linear:50000,1,0.25"  # every line of play must go on being seen
replay: {capacity: 200_000}
eval: {every: 50_000}
log: {every: 10_000}
checkpoint: {every: 200_000}
