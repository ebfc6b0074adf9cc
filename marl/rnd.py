"""An exploration bonus by random network distillation (Burda et al., 2019)."""

import numpy as np
import torch
from torch import Tensor, nn

from ..envs.spaces.spec import Spec
from .encoders import default_encoder
from .nn.adam import Adam
from .nn.defaults import stock_defaults
from .nn.mlp import MLP
from .nn.network import observing
from .nn.scaling import ObservationScaling
from .nn.team import Team
from .recording.tape import Tapes
from .replay.batch import Batch
from .settings.learner import OffPolicySettings
from .user_parts import is_own

WIDTH = 64
FEATURES = 32
# In typical errors. A state far outside all others must not swamp the Q values.
LARGEST = 10.0


class RND(nn.Module):
    """Adds to a batch's rewards how badly a predictor imitates a fixed random network where the batch ends.

    The bonus is computed when a row is drawn, so it fades as its state becomes familiar, and neither the
    replay nor any reported return holds it. One predictor serves the whole population, as one replay does.
    """

    # The mean error of all batches so far. Divided by that of recent ones, the bonus would never fade.
    typical: Tensor
    batches: Tensor
    lr: Tensor

    @stock_defaults()
    def __init__(self, spec: Spec, settings: OffPolicySettings, seed: int) -> None:
        super().__init__()
        team = Team(spec, settings.share_weights, agent_ids=settings.agent_ids)
        generator = torch.Generator().manual_seed(seed)
        encoder = default_encoder(spec) if is_own(settings.encoder) else settings.encoder
        settings = settings.model_copy(update={"network": None, "encoder": encoder})  # its networks are ours
        standardised = settings.model_copy(update={"observation_scaling": "running", "observation_clip": 5.0})
        self.scaling = ObservationScaling(1, team, spec.obs_size, standardised)
        self.predictor, self.fixed = (
            observing(1, team, settings, team.owner, team.observed, [WIDTH, WIDTH, FEATURES])
            for _ in range(2)
        )
        for network in (self.predictor, self.fixed.requires_grad_(False)):
            assert isinstance(network, MLP)
            network.initialise(0, generator)
        self.adam = Adam(list(self.predictor.parameters()))
        self.weight = settings.bonus
        self.tapes = Tapes()
        for name in ("typical", "batches"):
            self.register_buffer(name, torch.zeros(1, team.size, 1))
        self.register_buffer("lr", torch.full((1,), settings.bonus_lr), persistent=False)

    def forward(self, batch: Batch) -> Batch:
        inputs = batch.next_obs, batch.next_present, batch.reward
        return batch._replace(reward=self.tapes.call(self._rewards, inputs))

    def _rewards(self, obs: Tensor, present: Tensor, reward: Tensor) -> Tensor:
        """An agent that has terminated has no next state, and gets no bonus."""
        inputs, here = (x.movedim(0, -2).flatten(-2)[None] for x in (obs, present))
        inputs = self.scaling(inputs)
        error = (self.predictor(inputs) - self.fixed(inputs)).square().mean(2) * here
        count = here.sum(-1, keepdim=True)
        mean = error.sum(-1, keepdim=True) / count.clamp(min=1)
        weights = list(self.predictor.parameters())
        self.adam.step(weights, torch.autograd.grad(mean.sum(), weights), self.lr)
        with torch.no_grad():
            seen = count > 0
            self.batches.add_(seen)
            self.typical.lerp_(mean, seen / self.batches.clamp(min=1))
            bonus = (error / (self.typical + 1e-12)).clamp(max=LARGEST)
            return reward + self.weight * bonus[0].unflatten(-1, (len(reward), -1)).movedim(-2, 0)

    def rescale(self, mean: np.ndarray, scale: np.ndarray) -> None:
        self.scaling.assign(mean, scale)

    def saved(self) -> dict[str, np.ndarray]:
        return {name: np.array(tensor.cpu().numpy()) for name, tensor in self.state_dict().items()}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        self.load_state_dict({name: torch.tensor(array, device="cpu") for name, array in saved.items()})
