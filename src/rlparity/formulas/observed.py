"""One observed run of a script: its updates, networks, actions and batches, before any formula."""

from functools import cached_property

from rlparity.formulas.actions.acting import Acting
from rlparity.tracing.runner import Run
from rlparity.tracing.trace import Step
from rlparity.training.batches import Batches
from rlparity.training.experience import Experience
from rlparity.training.layers import Network
from rlparity.training.passes import Model
from rlparity.training.updates import Timeline

# Values that agree stay within a tenth of these, relative to the largest of their tensor.
TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}


class Observed:
    def __init__(self, run: Run) -> None:
        self.run, self.trace, self.side = run, run.trace, run.command.side
        self.timeline = Timeline(run.trace, run.job.keep_weights)
        self.model = Model(self.timeline)
        dtypes = {call.design.dtype for call in run.trace.calls} & TOLERANCES.keys()
        self.dtype = max(dtypes, key=TOLERANCES.__getitem__, default="float32")
        # A buffer may hold float32 in any case.
        self.precision = max(TOLERANCES[self.dtype], TOLERANCES["float32"]) / 10
        self.experience = Experience(self.timeline.training)
        self.acting = Acting(self.model, self.timeline.training)
        self.model.name_networks(self.acting.head)

    @cached_property
    def batches(self) -> Batches:
        return Batches(self.model, self.experience, self.precision)

    @cached_property
    def evaluating(self) -> Acting | None:
        others = [
            env for env in self.trace.environments if env not in self.timeline.training and len(env.steps)
        ]
        return Acting(self.model, others[:1]) if others else None

    @property
    def batch_size(self) -> int:
        passes = self.model.all_passes("value") or self.model.all_passes("policy")
        return max((one.rows for one in passes), default=0)

    def steps(self, network: Network) -> list[Step]:
        """Returns the network's steps that were recorded in full."""
        steps = {step: None for tensor in network.tensors for step, entry in tensor.steps if entry.new}
        return sorted(steps, key=lambda step: step.order)
