"""The network as an RLlib `RLModule`."""

from typing import Any

from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule

from models.networks import ActorCritic


class PolicyModule(TorchRLModule, ValueFunctionAPI):
    """Wraps an `ActorCritic`. Its `model_config` is {"run": RunConfig}.

    Its observations are the outputs of the network's preprocessor. An agent takes the game's own.
    """

    def setup(self) -> None:
        self.network: ActorCritic = self.model_config["run"].build_network()
        self.observation_space = self.network.preprocessor.space

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self.network(batch)

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Any:
        return self.network(batch)[Columns.VF_PREDS]
