"""A script's baseline compares values. Those of formats 1 and 2 are read out of their sentences."""

import json
from types import SimpleNamespace

import pytest
from support import ROOT
from tiny_traces import Settings, TinyRunner

from rlparity.baselines import BaselinesFolder
from rlparity.baselines.formats import ScriptBand
from rlparity.baselines.sentences import values_in_sentences
from rlparity.inspection.recipe import recipe, values_of
from rlparity.seeds.baselines import Held

(FORMAT_1,) = (ROOT / "tests/baselines/format-1/scripts").glob("*.json")


@pytest.mark.parametrize(
    ("entry", "sentence", "values"),
    [
        (
            "layers",
            "4 → 8 (no bias) → layer norm, a parameter of size 3",
            {"parts": [["input", 4], ["dense", 8, 0], ["layer norm", 1], ["parameter", 3]]},
        ),
        (
            "activation",
            "tanh and leaky relu (0.01) with dropout of 0.1",
            {"functions": [["tanh", 0, 0], ["relu", 0.01, 0.1]]},
        ),
        ("error", "smooth L1 loss with beta 0.5", {"kind": "Huber", "smooth": True, "delta": 0.5}),
        ("next_value", "the smallest of the critics' values", "smallest"),
        ("target_clip", "[-inf, 0]", {"high": [0]}),
        ("entropy", "weights the entropy by -1 × the learnt α", {"alpha": "learnt", "weight": -1}),
        (
            "moves",
            "every 250 updates (1,000 steps), first after update 1",
            {"every": 250, "steps": 1000, "first": 1},
        ),
        (
            "action",
            "(2, 3) × tanh, plus noise of size 0.4 (normal, the same for all rows), "
            "clipped to ±1, clipped to [-2, 2]",
            {
                "scale": [2, 3],
                "activation": "tanh",
                "noise": 0.4,
                "draws": "normal/rows",
                "noise_bound": 1,
                "low": [-2],
                "high": [2],
            },
        ),
    ],
)
def test_a_sentence_gives_its_values(entry, sentence, values):
    assert values_in_sentences({"section": {entry: sentence}}) == {f"section/{entry}": values}


def test_no_sentence_of_a_released_baseline_is_left_unread():
    settings = ScriptBand.model_validate_json(FORMAT_1.read_bytes()).migrated_settings()
    assert settings["exploration/action"]["noise"] == 0.2
    assert [path for path, value in settings.items() if value == {}] == ["losses/critic/reward"]  # unchanged
    assert not [value for value in settings.values() if isinstance(value, str) and " " in value]


@pytest.mark.parametrize(
    ("discount", "moved"), [(0.9, []), (0.8, ["Q network discount was 0.9 and is now 0.8"])]
)
def test_only_values_decide_however_they_were_worded(tmp_path, discount, moved):
    evidence = TinyRunner(tmp_path, Settings(), Settings(discount=discount)).evidence()
    stored = json.loads(json.dumps(recipe(evidence.a)).replace("squared error", "the square of the error"))
    settings = json.loads(json.dumps(values_of(recipe(evidence.a))))
    band = ScriptBand.model_validate_json(FORMAT_1.read_bytes()).model_copy(
        update={"recipe": stored, "settings": settings}
    )
    findings = Held(SimpleNamespace(side=evidence.b), band, BaselinesFolder.open(None)).recipe()
    assert [found.explanation.partition(". ")[0] for found in findings if found.stage == "loss"] == moved
