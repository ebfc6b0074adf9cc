"""From what a user types to the settings of a run, one way.

1. Text to a mapping: `reading.py`, with `document.py` and `words.py`.
2. The mapping to the typed, frozen `Config` of `schema.py`: `validation.py`, with `spelling.py`.
3. That, against the environment, to a `Config` with every value filled in: `resolving.py`, with
   `defaults.yaml`, `memory.py` and `length.py`.
"""
