import pytest

from rlparity.core.config import parse_assignments
from rlparity.core.errors import RlparityError
from rlparity.core.presets import PRESETS, resolve_config


@pytest.mark.parametrize(
    ("assignment", "key", "value"),
    [
        ("tau = 1", "tau", 1.0),
        ("hidden_sizes=[8, 4]", "hidden_sizes", (8, 4)),
        ("env_id=FetchPush-v4", "env_id", "FetchPush-v4"),
        ('env_id="FetchPush-v4"', "env_id", "FetchPush-v4"),
        ("target_clip=false", "target_clip", None),
        ("target_clip=[-5, 0]", "target_clip", (-5.0, 0.0)),
        ("buffer_size=1_000", "buffer_size", 1000),
    ],
)
def test_assignments_are_toml(assignment, key, value):
    assert getattr(resolve_config(None, parse_assignments([assignment])).config, key) == value


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("discont=0.9", "did you mean 'discount'"),
        ("TAU=0.1", "did you mean 'tau'"),
        ("zzz=1", "choose from algorithm, env_id"),
        ("tau", "is not KEY=VALUE"),
        ("tau=0,5", "not valid TOML"),
        ("tau=1.5", "less than or equal to 1"),
        ("tau=nan", "tau = nan is not valid"),
        ("tau=fast", "valid number"),
        ("cycles=2.5", "valid integer"),
        ("cycles=true", "valid integer"),
        ("normalize=1", "valid boolean"),
        ("hidden_sizes=64", "a list"),
        ("hidden_sizes=[64, 0]", "greater than 0"),
        ("hidden_sizes=[100000]", "at most 16 layers of at most 8,192 units"),
        (f"hidden_sizes={[8] * 17}", "at most 16 layers"),
        ("hidden_sizes=[8000, 8000]", "at most 20,000,000 weights"),
        ("batch_size=1_000_000", "less than or equal to 262144"),
        ("cycles=10_000_000", "less than or equal to 1000000"),
        ("updates_per_cycle=10_000_000", "less than or equal to 1000000"),
        ("hidden_sizes=['64']", "valid integer"),
        ("target_clip=[0, -50]", "lower bound should come first"),
        ("target_clip=[1]", "or false for no clipping"),
        ("algorithm=dpg", "did you mean 'ddpg'"),
    ],
)
def test_a_bad_assignment_is_explained(assignment, message):
    with pytest.raises(RlparityError, match=message):
        resolve_config(None, parse_assignments([assignment]))


@pytest.mark.parametrize("content", [b"tau = 0.5\n", b"\xef\xbb\xbf# caf\xc3\xa9\r\n\r\ntau = 0.5\r\n"])
def test_a_file_changes_the_defaults_however_it_was_saved(tmp_path, content):
    (tmp_path / "mine.toml").write_bytes(content)
    named = resolve_config(str(tmp_path / "mine.toml"))
    assert (named.name, named.config.differences(PRESETS["fetch-reach"])) == (
        "mine",
        ["tau: 0.5 against 0.0125"],
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"cycles = 2\ntau = = 1", "not valid TOML.*line 2"),
        ("tau = 0.5".encode("utf-16"), "save it as UTF-8"),
        (b"", "sets nothing"),
        (b"gae_lambda = 0.9", "key 'gae_lambda' for ddpg; remove it, or set algorithm = .ppo."),
        (b"tua = 0.5", "mine.toml: unknown config key 'tua'; did you mean 'tau'"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(RlparityError, match=message):
        resolve_config(str(tmp_path / "mine.toml"))


def test_a_config_has_a_presets_name_only_if_it_equals_that_preset(tmp_path):
    assert (
        resolve_config(None, parse_assignments(["action_l2=0", "target_clip=false"])).name
        == "fetch-reach-plain"
    )
    (tmp_path / "fetch-reach.toml").write_text("tau = 0.5")
    names = {
        resolve_config(str(tmp_path / "fetch-reach.toml")).name,
        resolve_config(None, parse_assignments(["tau=0.6"])).name,
    }
    assert len(names) == 2
    assert not names & set(PRESETS)
