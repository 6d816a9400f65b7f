"""The single-game service of the Unity Footsies build, with our engine for the fight frames.

It follows `BattleCore` and `FootsiesGameServiceImpl` of build 9c6b36f. The build's batch service
stops at a KO, as ours does, and needs no mock.
"""

import numpy as np

from footsiesgym.footsies.game import services
from footsiesgym.footsies.game.protocol import messages

STOP, INTRO, FIGHT, KO, END = range(5)
NEXT_STATE = {KO: END, END: STOP, STOP: INTRO, INTRO: FIGHT}
WINDOWED_SECONDS = {KO: 2.0, END: 3.0, INTRO: 3.0}  # headless, every state lasts one frame


class FootsiesGameService(services.FootsiesGameService):
    """The mock service. Set its class attributes before serving it."""

    is_headless = True
    delta_time = 1 / 60  # Unity's Time.deltaTime, which is 1/3 at most
    scene_load_calls = 0  # how many calls after StartGame still reach the previous scene

    def __init__(self):
        super().__init__()
        self._set_round_state(STOP)
        self._calls_until_load = None

    def StartGame(self, request):
        self._calls_until_load = self.scene_load_calls
        return services.EMPTY

    def ResetGame(self, request):
        return services.EMPTY

    def IsReady(self, request):
        self._update_scene()
        return super().IsReady(request)

    def GetState(self, request):
        self._update_scene()
        return self._encode_state(request)

    def StepNFrames(self, request):
        self._update_scene()
        for _ in range(request.nFrames):
            if self._round_state == FIGHT:
                self._fights.advance([[request.p1_action, request.p2_action]])
                if self._fights.report()["dones"][0]:
                    self._set_round_state(KO)
                continue
            self._timer -= self.delta_time
            if self.is_headless or self._timer <= 0:
                self._set_round_state(NEXT_STATE[self._round_state])
        return self._encode_state(request)

    def _encode_state(self, request):
        state = messages.GameState.FromString(super().GetState(request))
        state.round_state = self._round_state
        return state.SerializeToString()

    def _set_round_state(self, round_state):
        self._round_state, self._timer = round_state, WINDOWED_SECONDS.get(round_state, 0)
        if round_state == INTRO:  # revives both fighters
            self._fights.restart(np.ones(1, bool))

    def _update_scene(self):
        if self._calls_until_load == 0:
            self._load_scene()
            self._calls_until_load = None
        elif self._calls_until_load is not None:
            self._calls_until_load -= 1

    def _load_scene(self):
        self._set_round_state(INTRO)
        self._set_round_state(FIGHT)
        # The scene plays one intro frame before the fight.
        for seat in ("p1", "p2"):
            self._fights.blocks[seat]["frame"] = 1
