"""The messages between a Unity scene's OpenEnv server and its client."""

from typing import Any

from openenv.core.env_server import Action, Observation, State
from pydantic import BaseModel, ConfigDict, Field


class AgentAction(BaseModel):
    """One seat's action. An omitted field defaults to zeros, or to the first legal actions."""

    model_config = ConfigDict(extra="forbid")

    discrete_actions: list[int] | None = None
    continuous_actions: list[float] | None = None


class UnityAction(Action, AgentAction):
    """The actions of one step. The top-level action fields apply to the first seat."""

    actions: dict[str, AgentAction] | None = Field(None, description="By seat")


class AgentObservation(BaseModel):
    """One seat's observation, and its reward since the previous one."""

    vector_observations: list[float] = []
    visual_observations: list[str] | None = Field(None, description="PNGs, in base64")
    action_mask: list[bool] = Field([], description="True where legal, for all branches")
    behavior_name: str = ""
    acting: bool = Field(False, description="Whether the next step reads its action")
    truncated: bool = False
    reward: Any = 0.0
    done: bool = False


class UnityObservation(Observation, AgentObservation):
    """The result of a reset or a step. The top-level fields describe the first seat."""

    action_spec_info: dict[str, Any] = Field(default_factory=dict)
    observation_spec_info: dict[str, Any] = Field(default_factory=dict)
    agents: dict[str, AgentObservation] = Field(
        default_factory=dict, description="By seat: the first, and those acting, rewarded or done"
    )
    all_done: bool = False


class UnityState(State):
    """The current scene. `behavior_name` and the two specs describe the first seat."""

    env_id: str = ""
    behavior_name: str = ""
    available_envs: list[str] = Field(default_factory=list)
    action_spec: dict[str, Any] = Field(default_factory=dict)
    observation_spec: dict[str, Any] = Field(default_factory=dict)
    seats: list[str] = Field(default_factory=list)
