"""The control: a script in lockstep with its own record must match it exactly."""

from dataclasses import dataclass

from rlparity.formulas.measured import Measured
from rlparity.lockstep.pairing import Pairing
from rlparity.lockstep.record import run_in_lockstep
from rlparity.probe.sites import Site
from rlparity.tracing.runner import Runner, ScriptFailed
from rlparity.tracing.trace import Trace

FIELDS = {
    "input": "the input of",
    "output": "the output of",
    "state": "the state of",
    "next": "the next state of",
    "gradient": "the gradient at",
    "old": "the value of",
    "new": "the step of",
    "action": "the action of",
}


@dataclass(frozen=True)
class Variation:
    """The first thing in which two runs of one script differ."""

    side: str
    what: str
    site: Site = ()
    in_the_environment: bool = False

    @property
    def sentence(self) -> str:
        place = f", at {self.site[-1][0]}:{self.site[-1][1]}" if self.site else ""
        return (
            f"{self.side} does not repeat itself, so lockstep shows nothing: "
            f"{self.what} varies from run to run{place}. "
            "Look there for threads, the clock or a source of random numbers that no seed reaches. "
            "If there is none, it is rlparity that cannot follow the script."
        )


def control(runner: Runner, side: Measured) -> Variation | None:
    pairing = Pairing(side, side)
    try:
        return variation(pairing, run_in_lockstep(runner, pairing, 0.0, f"control of {side.side}").trace)
    except ScriptFailed as failure:
        if failure.trace is None:
            raise
        return Variation(side.side, f"whether it crashes with {failure.trace.ending.error}")


def variation(pairing: Pairing, again: Trace) -> Variation | None:
    side = pairing.a
    for env, replayed in zip(side.trace.environments, again.environments, strict=False):
        new = [one for one in replayed.deviations if one not in env.deviations]
        if new and env in side.timeline.training:
            what = f"the environment, in step {new[0].time} of episode {new[0].episode + 1}"
            return Variation(side.side, what, env.made_at, in_the_environment=True)
    # A script that seeds itself from the clock starts from other weights, which is no fault.
    first_steps = set({pair.entries[1].tensor: pair.place for pair in pairing.steps[::-1]}.values())
    # Nor do they pass on the same gradient, in layers other than dense ones.
    own_weights = [
        use.within.update for _, use in pairing.uses if f"call {use.call.index}" in again.other_weights
    ]
    # The record has zeros in place of the gradients that a provocation overflowed.
    overflowed = [update for update in side.model.window if update.overflowed]
    calls = [call for update in (*own_weights, *overflowed) for call in update.calls]
    unsure = {f"call {call.index}" for own in calls for call in (own, *own.members)}
    unsure |= {pair.place for pair in pairing.steps if pair.update.overflowed}
    for mismatch in again.mismatches:
        is_unsure = mismatch.place in unsure and mismatch.field.startswith("gradient")
        if not is_unsure and (mismatch.place not in first_steps or mismatch.field == "new"):
            name, site = _places(pairing)[mismatch.place]
            return Variation(side.side, f"{FIELDS[mismatch.field.split()[0]]} {name}", site)
    return Variation(side.side, "the order of its calls") if again.unseen else None


def _places(pairing: Pairing) -> dict[str, tuple[str, Site]]:
    places = {}
    for _, use in pairing.uses:
        for call in (use.call, *use.call.members):
            places[f"call {call.index}"] = f"{use.layer.name} in update {use.within.update.number}", call.site
    for layer, _, call in (*pairing.acting_calls, *pairing.aside_calls):
        places[f"call {call.index}"] = f"{layer.name} while acting", call.site
    for pair in pairing.steps:
        places[pair.place] = f"{pair.title} in update {pair.update.number}", pair.steps[1].site
    for _, choice in pairing.compared_choices:
        places[f"tick {choice.tick}"] = f"step {choice.tick + 1}", choice.site
    return places
