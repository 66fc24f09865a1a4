"""The families of losses. A new one is a folder here whose `terms` is listed below."""

from rlparity.formulas.measured import Measured
from rlparity.formulas.ppo import terms as ppo
from rlparity.formulas.sac import terms as sac
from rlparity.formulas.td import terms as td
from rlparity.formulas.terms import Term

FAMILIES = (ppo.terms, td.terms, sac.terms)


def loss_terms(side: Measured) -> list[Term]:
    return [term for family in FAMILIES for term in family(side)]
