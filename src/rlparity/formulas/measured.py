"""One script with the formula that fits each part of it."""

import dataclasses
from functools import cached_property

from rlparity.explain.fits import Fit
from rlparity.explain.gradients import Assembly
from rlparity.explain.optimiser import Optimiser
from rlparity.formulas import optimiser, targets
from rlparity.formulas.actions import fitting
from rlparity.formulas.actions.acting import Acting
from rlparity.formulas.actions.fitting import Rule
from rlparity.formulas.actions.links import Activation, Penalty, fit_actions
from rlparity.formulas.observed import Observed
from rlparity.formulas.ppo.rollouts import OnPolicy
from rlparity.formulas.sac.entropy import Entropy, LogProb, Temperature
from rlparity.formulas.sac.policy import StochasticPolicy
from rlparity.formulas.td import actor
from rlparity.formulas.td.loss import PolicyLoss, Transitions, ValueLoss, fit_value_loss
from rlparity.formulas.td.transitions import transitions
from rlparity.training.layers import Layer, Network
from rlparity.training.passes import Role


class Measured(Observed):
    """Each fit is made when it is first asked for, and from this run alone. None stands for no fit."""

    @cached_property
    def activations(self) -> dict[tuple[Layer, Layer], Fit[Activation] | None]:
        return fitting.activations(self)

    @cached_property
    def gaussian(self) -> StochasticPolicy | None:
        return fitting.gaussian_policy(self)

    @property
    def stochastic(self) -> StochasticPolicy | None:
        return self.gaussian if self.gaussian and self.gaussian.learns_its_noise else None

    @cached_property
    def action_links(self) -> dict[tuple[Role, Layer], Rule | None]:
        return fitting.action_links(self, self.stochastic)

    @cached_property
    def exploration(self) -> Rule | None:
        return self.action_rule(self.acting)

    def action_rule(self, acting: Acting | None) -> Rule | None:
        if acting is None or (actions := acting.actions()) is None:
            return None
        return (self.stochastic and self.stochastic.while_acting(acting)) or fit_actions(
            actions, self.precision
        )

    @cached_property
    def on_policy(self) -> OnPolicy | None:
        if not self.model.on_policy:
            return None
        return OnPolicy(self.model, self.acting, self.experience, self.batches, self.gaussian, self.precision)

    @cached_property
    def transitions(self) -> dict[Network, Transitions]:
        found = {
            network: transitions(
                self.batches, self.experience, self.model, network, self.batch_size, self.stochastic
            )
            for network in self.model.networks
            if not self.model.on_policy
        }
        return {network: data for network, data in found.items() if data}

    @cached_property
    def value_losses(self) -> dict[Network, Fit[ValueLoss] | None]:
        return {network: fit_value_loss(data, self.precision) for network, data in self.transitions.items()}

    @cached_property
    def policy_losses(self) -> dict[Network, Fit[PolicyLoss] | None]:
        return actor.policy_losses(self)

    @cached_property
    def penalties(self) -> dict[Network, Fit[Penalty] | None]:
        return {
            network: actor.penalty(self, network, self.action_links, loss)
            for network, loss in self.policy_losses.items()
        }

    @cached_property
    def actor_entropy(self) -> Fit[Entropy] | None:
        loss = self.stochastic and self.policy_losses.get(self.stochastic.head.network)
        return self.stochastic.actor_entropy(loss.formula.weight) if self.stochastic and loss else None

    @cached_property
    def log_prob(self) -> LogProb | None:
        """A scale in log π is another target entropy, so the TD target must show its form."""
        fits = list(self.value_losses.values()) if self.stochastic else []
        forms = [fit.formula.log_prob for fit in fits if fit and fit.formula.entropy_weight]
        if not forms and self.actor_entropy:
            return dataclasses.replace(self.actor_entropy.formula.log_prob, epsilon=None)
        return next(iter(forms), None)

    @cached_property
    def averages_log_prob(self) -> bool:
        """Says whether the loss of α confirms that log π is a mean over the action's dimensions."""
        fit = (
            self.stochastic.temperature(self.log_prob)
            if self.stochastic and self.log_prob and self.log_prob.averaged
            else None
        )
        return bool(fit and abs(fit.formula.weight) == 1)

    @cached_property
    def temperature(self) -> Fit[Temperature] | None:
        if not (self.stochastic and self.log_prob):
            return None
        return self.stochastic.temperature(
            dataclasses.replace(self.log_prob, averaged=self.averages_log_prob)
        )

    @cached_property
    def optimisers(self) -> dict[Network, Fit[Optimiser] | None]:
        return optimiser.optimisers(self)

    @cached_property
    def assemblies(self) -> dict[Network, Fit[Assembly] | None]:
        return {network: optimiser.assembly(self, network) for network in self.optimisers}

    @cached_property
    def targets(self) -> dict[Network, targets.Target]:
        return targets.targets(self)
