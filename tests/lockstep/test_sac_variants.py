"""Common ways to write SAC that the example script does not use."""

import pytest
from script_faults import command, edited

import rlparity

ACTOR = """    chosen, log_prob = actor(state)
    value = torch.minimum(*(critic(state, chosen) for critic in critics))
    descend(actor_optimiser, (alpha * log_prob - value).mean())
    descend(alpha_optimiser, -(log_alpha * (log_prob.detach() + target_entropy)).mean())
"""
ACTOR_TWICE = """    for _ in range(2):
        chosen, log_prob = actor(state)
        value = torch.minimum(*(critic(state, chosen) for critic in critics))
        descend(actor_optimiser, (alpha * log_prob - value).mean())
        with torch.no_grad():
            log_prob = actor(state)[1]
        descend(alpha_optimiser, -(log_alpha * (log_prob + target_entropy)).mean())
"""
VARIANTS = {
    "actor-twice": [(ACTOR, ACTOR_TWICE)],
    "one-learned-sigma": [
        ("Reacher-v5", "Pendulum-v1"),
        ("action_size), dense(args.width, action_size)", "action_size), nn.Parameter(torch.zeros(1))"),
        ("self.log_std(hidden).clamp", "self.log_std.clamp"),
    ],
}
SHORT = ("--steps", 300)


def compared(variant, folder, *faults):
    scripts = []
    for side, edits in (("a", ()), ("b", faults)):
        (folder / side).mkdir()
        scripts.append(edited("sac_torch", folder / side, *VARIANTS[variant], *edits))
    return rlparity.diff(*(command(script, *SHORT) for script in scripts), out=folder / "out")


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_is_equivalent_to_itself(tmp_path, variant):
    result = compared(variant, tmp_path)
    assert (result.verdict, "the whole run" in result.text) == ("equivalent", True), result.text


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_fault_in_a_variant_is_found_in_lockstep(tmp_path, variant):
    result = compared(variant, tmp_path, ("DISCOUNT = 0.99", "DISCOUNT = 0.9"))
    assert [found.cause for found in result.findings] == ["discount"], result.text
    assert "does not repeat itself" not in result.text
