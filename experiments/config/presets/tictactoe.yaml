# DQN in self-play on the twin of PettingZoo's tic-tac-toe. For the game itself: env=classic/tictactoe-v3
env: covey/tictactoe-v3
sides: [player_1, player_2]
algo: dqn
steps: 600_000
num_envs: 32
learner:
  hidden: 128
  updates_per_step: 0.05
  epsilon: "linear:50000,1,0.25"  # every line of play must go on being seen
replay: {capacity: 200_000}
