"""goldnn's own machine code, so that it can be tested on the user's CPU like any device."""

from dataclasses import dataclass

from goldnn.arithmetic import Profile
from goldnn.backends.protocol import LoadedModel
from goldnn.formats import all_formats
from goldnn.session import Session


@dataclass(frozen=True)
class Native:
    profile: Profile | None
    """By default, each model's own."""

    @property
    def formats(self) -> tuple[str, ...]:
        return tuple(all_formats())

    def load(self, model: bytes) -> LoadedModel:
        session = Session(model, threads=1, arithmetic=self.profile)
        return lambda inputs: session.run(*inputs)
