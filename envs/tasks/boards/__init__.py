"""The twins of PettingZoo's tic-tac-toe and Connect Four."""
