# The preset control on five MuJoCo tasks, for comparison with published scores at 100,000 steps
base: control
grid:
  env: [Hopper-v4, HalfCheetah-v4, Walker2d-v4, Ant-v4, Humanoid-v4]
seeds: [3, 4, 5]  # lower ones were seen while the preset was tuned
