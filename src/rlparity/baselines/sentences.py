"""Reads the values out of the sentences that formats 1 and 2 of a script's baseline hold.

These patterns belong to those formats. They stay as they are when today's wording changes.
"""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

# Entries that are one choice.
CHOICES = {
    "one critic": "one",
    "the smallest critic": "smallest",
    "the largest critic": "largest",
    "the mean of the critics": "mean",
    "its own target's value": "own",
    "another critic's value": "other",
    "the smallest of the critics' values": "smallest",
    "the largest of the critics' values": "largest",
    "the mean of the critics' values": "mean",
    "the mean over actions": "mean_over_actions",
    "the smallest over actions": "smallest_over_actions",
    "the target's value of the online best action (double Q)": "double_q",
    "the online value of the target's best action": "reversed_double_q",
    "takes its minibatches in the order of the steps": "in_order",
    "shuffles its steps": "shuffled",
    "samples its steps with replacement": "with_replacement",
    "the largest output": "greedy",
    "a draw from the softmax of the outputs": "softmax",
    "fits no known formula": {"unknown": "no_fit"},
    "not seen": {"unknown": "not_seen"},
}
NUMBER = r"-?(?:inf|\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?)"
NUMBERS = rf"(?:{NUMBER} to {NUMBER}|\((?:{NUMBER}(?:, )?)+\)|{NUMBER})"
# By entry, each pattern with the values that it implies. `<name>` stands for the numbers of that name.
_ACTION: dict[str, dict[str, Any]] = {
    "^<scale> × ": {},
    r"^(?:\S+ × |\(.*?\) × )?(?!tanh of)(?P<activation>tanh|sigmoid|hard tanh|softsign)": {},
    r"(?: \+|, plus) <shift>": {},
    r"tanh of a Gaussian": {"squashed": True},
    r"around (?:<mean_scale> × )?tanh": {"activation": "tanh"},
    r"noise of size <noise> \((?P<draws>\w+)": {},
    r"\(normal, the same for all rows": {"draws": "normal/rows"},
    r"\(uniform, the same for all rows": {"draws": "uniform/rows"},
    r"\(normal, the same for all of": {"draws": "normal/dimensions"},
    r"\(uniform, the same for all of": {"draws": "uniform/dimensions"},
    r"\(normal, one value": {"draws": "normal/all"},
    r"\(uniform, one value": {"draws": "uniform/all"},
    r"clipped to ±<noise_bound>": {},
    r"correlated by <correlation>": {},
    r"clipped to \[<low>, <high>\]": {},
    r"; it ": {"bounding": "clip", "log_std": [None, None]},
    r"log σ (?:to|into) (?P<log_std>\[.*\])": {},
    r"fixed σ of <fixed_std>": {},
    r"with tanh$": {"bounding": "tanh"},
    r"softplus(?: plus <std_floor>)?": {"bounding": "softplus"},
}
PATTERNS: dict[str, dict[str, dict[str, Any]]] = {
    "action": _ACTION,
    "target_action": _ACTION,
    "target_clip": {r"\[<low>, <high>\]": {}},
    "reward": {
        r"^<scale> ×": {},
        r" \+ <shift>": {},
        r"\[<low>, <high>\]": {},
        "running": {"normalised": True},
    },
    "error": {
        r"^(?P<kind>squared|absolute) error": {},
        r"Huber loss with delta <delta>": {"kind": "Huber"},
        r"smooth L1 loss with beta <delta>": {"kind": "Huber", "smooth": True},
        r"within about <clip_range> of the old ones, and takes only": {"value_clip": "clipped"},
        r"within about <clip_range> of the old ones, and takes the larger": {"value_clip": "larger"},
        "could not be measured": {"value_clip": "unknown"},
    },
    "objective": {
        "at about <clip_range>": {},
        "objective larger": {"rows": "optimistic"},
        "on both sides": {"rows": "both_sides"},
        "only from above": {"rows": "from_above"},
    },
    "advantages": {
        r"in each (?P<over>\w+)": {},
        "centres": {"centres": True},
        "divides": {"divides": True},
        "n - 1": {"ddof": 1},
    },
    "entropy": {
        "by (?:the learnt|α|log)": {"weight": 1},
        "by <weight>": {"alpha": "fixed"},
        "the learnt α": {"alpha": "learnt"},
        "has changed it": {"alpha": "stepped"},
        "log α": {"alpha": "log"},
    },
    "penalty": {"<action> × the mean squared action": {}, "<output> × the mean squared output": {}},
    "kind": {
        r"^(?P<family>Nesterov SGD|\w+)": {},
        "momentum <momentum>": {},
        "decay <decay> and epsilon <epsilon>": {},
        "under the root|before bias correction": {"early_epsilon": True},
    },
    "learning_rate": {r"(?P<rates>.* at first and \S+) after <steps>": {}},
    "weight_decay": {r"(?P<kind>\w+) weight decay of <decay>": {}, "kernels": {"kernels_only": True}},
    "clipping": {
        "global": {"clipping": "global_norm"},
        "each tensor": {"clipping": "tensor_norm"},
        "by value": {"clipping": "value"},
        "at <threshold>$": {},
        "at <epsilons> × epsilon": {},
    },
    "moves": {
        "not within <not_within>": {},
        "after every update": {"every": 1},
        r"^every <every> updates(?: \(<steps> steps\))?, first after update <first>": {},
        "^after updates? (?P<after>.*)": {},
    },
    "updates": {
        "^first after <first>": {},
        ", once": {"times": 1},
        ", <times> times": {},
        "after each step": {"every": 1},
        "every <every> steps": {},
    },
}
LISTS, WORDS = ("log_std", "rates", "after"), ("activation", "draws", "kind", "over", "family")


def values_in_sentences(recipe: Mapping[str, Any]) -> dict[str, Any]:
    return dict(_entries(recipe, ()))


def _entries(recipe: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for name, entry in recipe.items():
        if isinstance(entry, Mapping):
            yield from _entries(entry, (*path, name))
        else:
            yield "/".join((*path, name)), _values(name, entry)


def _values(name: str, entry: Any) -> Any:
    if isinstance(entry, list):
        return [_values(name, part) for part in entry]
    if isinstance(entry, float):
        return float(f"{entry:.6g}")
    if not isinstance(entry, str):
        return entry
    if name == "layers":
        return {
            "parts": [
                _part(piece, not n) for run in entry.split(", ") for n, piece in enumerate(run.split(" → "))
            ]
        }
    if name == "activation":
        return {"functions": [*map(_function, re.split(", | and ", entry))]}
    if name == "initial_weights":
        return {"schemes": [*map(_scheme, entry.split(", "))]}
    return _matched(name, entry) if name in PATTERNS and entry not in CHOICES else CHOICES.get(entry, entry)


def _matched(name: str, text: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for pattern, implied in PATTERNS[name].items():
        if found := re.search(
            re.sub(r"(?<!\?P)<(\w+)>", lambda field: f"(?P<{field[1]}>{NUMBERS})", pattern), text
        ):
            values |= implied | {
                field: _value(field, part) for field, part in found.groupdict().items() if part
            }
    if "fixed_std" in values:
        values["log_std"] = [float(f"{math.log(values.pop('fixed_std')):.6g}")] * 2
    if name == "updates":
        delayed = re.findall(r"; (?:the )?(.+?) every (.+?) updates, from update (\d+)", text)
        values["delayed"] = [[network, _value("", period), int(first)] for network, period, first in delayed]
    return {field: value for field, value in values.items() if value}


def _value(field: str, text: str) -> Any:
    if field in WORDS:
        return text
    numbers = _numbers(text)
    value = numbers if field in LISTS or len(numbers) > 1 else numbers[0]
    return [value] if field in ("low", "high") and value is not None else value


def _numbers(text: str) -> list[Any]:
    return [None if "inf" in found else float(found.replace(",", "")) for found in re.findall(NUMBER, text)]


def _part(text: str, is_first: bool) -> list[Any]:
    numbers, biases = _numbers(text), int("no bias" not in text)
    if is_first:
        return ["parameter" if "parameter" in text else "input", *numbers]
    if found := re.search("convolution|GRU|LSTM", text):
        return [found[0], *numbers]
    if "embedding" in text:
        return ["embedding", *numbers, 0]
    return ["dense", *numbers, biases] if numbers else [text.removesuffix(" (no bias)"), biases]


def _function(text: str) -> list[Any] | None:
    name, _, dropout = text.partition(" with dropout of ")
    leak = _numbers(name)[0] if name.startswith("leaky") else 0
    return None if text in CHOICES else ["relu" if leak else name, leak, float(dropout or 0)]


def _scheme(text: str) -> list[Any]:
    found = re.search(r"\b(all|orthogonal|within) (.*)", text)
    kinds = {"all": "constant", "orthogonal": "orthogonal", "within": "random"}
    return [kinds[found[1]], *_numbers(found[2])] if found else [text]
