"""The oracle under other conventions."""

from rlparity.ddpg.contract import Update
from rlparity.ddpg.conventions import Conventions
from rlparity.ddpg.gradients import Gradients
from rlparity.harness.networks import Weights, select
from rlparity.harness.optimiser import Entries, Optimiser, Pull, all_entries, pick, shaped_like
from rlparity.records import Array


def polyak_step(update: Update, entries: Entries, conventions: Conventions) -> Array:
    online = update.before if conventions.follows_old_weights else update.after
    target = pick(update.before, entries)
    towards = pick(online, {name.removeprefix("target_"): indices for name, indices in entries.items()})
    is_due = (update.count - conventions.first_move) % conventions.period == 0
    moved: Array = target + is_due * conventions.pace * (towards - target)
    return moved


class Variant:
    """Predicts the whole of one network, through a learner's updates in order."""

    def __init__(self, network: str, conventions: Conventions) -> None:
        self._network, self._conventions = network, conventions
        self._gradients, self._optimiser = Gradients(network, conventions), Optimiser(conventions)

    def follow(self, update: Update) -> Weights:
        tensors = select(update.before, self._network)
        entries = all_entries(tensors)
        if self._network.startswith("target_"):
            flat = polyak_step(update, entries, self._conventions)
        else:
            flat = self._optimiser.step(Pull.on(entries, tensors, self._gradients.at(update)))
        return shaped_like(tensors, flat)
