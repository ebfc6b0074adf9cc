"""`covey export`: a policy as a `torch.export` program. `docs/using-policies.md` has its signature."""

import io
import json
import logging
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from ...envs.errors import InputError
from ...envs.spaces.spec import Spec
from ...marl.kernels.calling import computing
from ...marl.nn.policy import Policy
from ..storage.files import write_atomically
from .decoders import Decoder, MaskReader
from .stored import read_policies, stored_policy
from .trusted_code import policy_parts

DESCRIPTION = "covey.json"
EXPORT_FORMAT = 1


class _Program(nn.Module):
    """A lone agent's values are bare tensors, and a team's are dicts by the agents' names."""

    def __init__(self, spec: Spec, policy: Policy) -> None:
        super().__init__()
        self.spec = spec
        self.policy = policy
        self.decoders = nn.ModuleList(Decoder(agent.actions()) for agent in spec.agents)
        self.masks = nn.ModuleList(MaskReader(spec, index) for index in range(spec.num_agents))

    def forward(self, observations: Any, *rest: Any) -> Any:
        """The rest are the memory [B, A, M], if the policy is recurrent, and then any masks."""
        extras = iter(rest)
        memory = next(extras) if self.policy.recurrent else None
        masks = next(extras, None)
        spec = self.spec
        alone = spec.api == "single"
        if alone:
            observations = {spec.agents[0].name: observations}
            masks = {spec.agents[0].name: masks}
        rows, legal = [], []
        for index, agent in enumerate(spec.agents):
            seen = observations[agent.name]
            rows.append(functional.pad(seen.flatten(1).float(), (0, spec.obs_size - agent.obs_size)))
            legal.append(self.masks[index]((masks or {}).get(agent.name), seen.shape[0]))
        chosen, memory = self.policy(torch.stack(rows, 1), torch.stack(legal, 1), None, memory)
        actions = [decode(chosen[0, :, index]) for index, decode in enumerate(self.decoders)]
        actions = actions[0] if alone else {a.name: x for a, x in zip(spec.agents, actions, strict=True)}
        return (actions, memory[0]) if self.policy.recurrent else actions


def _packed(shapes: list[Any]) -> tuple[Any, ...]:
    """As `_Program.forward` groups its arguments."""
    return (shapes[0], tuple(shapes[1:])) if len(shapes) > 1 else (shapes[0],)


def export(
    run: str | Path, file: Path, checkpoint: str, member: int | None, masks: bool, trust_code: bool = False
) -> dict[str, Any]:
    """Writes the program, and returns the description that is stored with it."""
    stored = read_policies(run, checkpoint)
    spec = Spec.from_json(stored["spec"])
    if others := spec.played_by("side", "opponent"):
        logging.getLogger("covey").warning(
            f"the program's actions for {[spec.agents[i].name for i in others]!s:.200} mean nothing, as the "
            "run's own learner has not played them; `load` plays every side"
        )
    if "mixture" in stored:
        raise InputError(f"{run}: its policy is the mixture of its league, which only `load` can play")
    with policy_parts(run, stored, trusted=trust_code, flag="--trust-code").in_use():
        policy = stored_policy(stored, member)
    if masks and not spec.choices:
        raise InputError(f"--masks: no agent of {run} has discrete actions; leave the flag out")
    inputs: list[Any] = [{agent.name: torch.zeros(2, agent.obs_size) for agent in spec.agents}]
    if masks:
        inputs.append({a.name: torch.ones(2, a.choices, dtype=torch.bool) for a in spec.agents if a.choices})
    batch = {0: torch.export.Dim.DYNAMIC}
    shapes: list[Any] = [dict.fromkeys(by_agent, batch) for by_agent in inputs]
    if spec.api == "single":
        inputs = [by_agent[spec.agents[0].name] for by_agent in inputs]
        shapes = [batch] * len(inputs)
    memory = [spec.num_agents, policy.memory_size] if policy.recurrent else None
    if memory:
        inputs.insert(1, torch.zeros(2, *memory))
        shapes.insert(1, batch)
    with computing(fused=False):
        module = _Program(spec, policy).requires_grad_(False)
        program = torch.export.export(module, tuple(inputs), dynamic_shapes=_packed(shapes))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds this machine's paths
    agents = [
        described | {"observation_size": agent.obs_size, "choices": agent.choices}
        for agent, described in zip(spec.agents, stored["spec"]["agents"], strict=True)
    ]
    description = {
        "format_version": EXPORT_FORMAT,
        "team": spec.api != "single",
        "masks": masks,
        "memory": memory,
        "member": stored["leader"] if member is None else member,
        "step": stored["step"],
        "agents": agents,
    }
    archive = io.BytesIO()
    torch.export.save(program, archive, extra_files={DESCRIPTION: json.dumps(description)})
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, archive.getvalue())
    except OSError as error:
        raise InputError(f"{file}: cannot be written ({error.strerror}); name another file") from None
    return description
