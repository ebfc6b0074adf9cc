# MAPPO against a random army on MAgent2's battle, with 162 agents. It needs: pip install magent2
env: magent2/battle_v4
env_args:
  max_cycles: 200  # of the usual 1,000, so that more of the steps are spent fighting
  attack_penalty: 0  # few attacks hit at first, so at the usual cost PPO learns never to attack
algo: mappo
opponents: {blue: random}
steps: 16_000
eval: {every: 4000, final_episodes: 8}
