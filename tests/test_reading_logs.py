"""Each format gives its curve, however it was saved."""

import json

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from rlparity.logs import formats

STEPS, VALUES = [500, 1000, 1500], [0.25, 0.5, 0.875]
CLEAN = "step,success_rate\n500,0.25\n1000,0.5\n1500,0.875\n"


@pytest.fixture
def read(rlparity, tmp_path):
    def run(content, *options, name="log.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return rlparity("read", name, "--json", *options).json

    return run


def table(header, row, separator=","):
    rows = [header, *(row.format(step=step, value=value) for step, value in zip(STEPS, VALUES, strict=True))]
    return "\n".join(rows).replace(",", separator) + "\n"


def write_events(path, steps, values, as_tensor=False):
    with path.open("wb") as file:
        for step, value in zip(steps, values, strict=True):
            event = Event(step=step)
            kind = {"tensor": make_tensor_proto(np.float32(value))} if as_tensor else {"simple_value": value}
            event.summary.value.add(tag="eval/success_rate", **kind)
            event.summary.value.add(tag="train/loss", simple_value=1)
            RecordWriter(file).write(event.SerializeToString())


FORMATS = {
    "garage_progress": table(
        "Evaluation/MaxReturn,TotalEnvSteps,Evaluation/AverageReturn,Evaluation/AverageDiscountedReturn",
        "9,{step},{value},3",
    ),
    "baselines_progress": table(
        "train/success_rate,epoch,test/success_rate,train/episode", "0,{step},{value},7"
    ),
    "sb3_progress": table(
        "rollout/ep_rew_mean,time/total_timesteps,eval/mean_reward", "1,7,\n,{step},{value}"
    ),
    "rllib_progress": table(
        "training_iteration,timesteps_total,hist_stats/episode_reward,episode_reward_mean,episode_reward_max",
        '1,{step},"[1, 2]",{value},9',
    ),
    "spinningup_progress": table(
        "Epoch,AverageEpRet,AverageTestEpRet,StdTestEpRet,TotalEnvInteracts", "1,2,{value},3,{step}", "\t"
    ),
    "monitor": '#{"t_start": 1.5, "env_id": "Reach-v0"}\n' + table("r,l,t", "{value},500,{step}"),
    "tensorboard_csv": table("Wall time,Step,Value", "1.7e9,{step},{value}"),
    "wandb_csv": table(
        '"Step","fox-1 - win","fox-1 - win__MIN","fox-1 - win__MAX"', '"{step}","{value}","{value}","{value}"'
    ),
    "jsonl": table("", '{{"_step": 1, "global_step": {step}, "eval": {{"success": {value}}}, "tags": [1]}}'),
    "csv": table(",Steps,Score", "0,{step},{value}"),
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_text_format(read, name):
    document = read(FORMATS[name])
    assert (document["format"], document["steps"], document["values"], document["notes"]) == (
        name,
        STEPS,
        VALUES,
        [],
    )


@pytest.mark.parametrize("as_tensor", [False, True])
def test_event_files_with_a_cut_last_record(read, tmp_path, as_tensor):
    write_events(tmp_path / "whole", [*STEPS, 2000], [*VALUES, 1], as_tensor)
    document = read((tmp_path / "whole").read_bytes()[:-9], name="events.out.tfevents.1")
    assert (document["metric"], document["steps"], document["values"]) == ("eval/success_rate", STEPS, VALUES)


def test_a_resumed_runs_event_files_are_joined(rlparity, tmp_path):
    write_events(tmp_path / "events.out.tfevents.1", STEPS[:2], VALUES[:2])
    write_events(tmp_path / "events.out.tfevents.2", STEPS[2:], VALUES[2:])
    (run,) = rlparity("read", ".", "--json").json["runs"]
    assert (run["steps"], run["values"]) == (STEPS, VALUES)


def test_parallel_monitors_are_one_run(rlparity, tmp_path):
    (tmp_path / "0.monitor.csv").write_text("#{}\nr,l,t\n0.25,500,1\n0.875,500,3\n")
    (tmp_path / "1.monitor.csv").write_text("#{}\nr,l,t\n0.5,500,2\n")
    (run,) = rlparity("read", ".", "--json").json["runs"]
    assert (run["steps"], run["values"]) == (STEPS, VALUES)


class Bomb:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_evaluations_are_never_unpickled(rlparity, tmp_path):
    results = np.transpose([VALUES, VALUES]) + np.array([-1, 1])
    np.savez(tmp_path / "evaluations.npz", timesteps=STEPS, results=results, successes=np.array([Bomb()] * 3))
    document = rlparity("read", "evaluations.npz", "--json").json
    assert (document["steps"], document["values"]) == (STEPS, VALUES)
    assert "successes are left out" in document["notes"][0]
    assert not (tmp_path / "unpickled").exists()


def test_stored_runs_open_with_their_stopped_seeds(read):
    run = {"seed": 0, "steps": STEPS, "success_rate": VALUES, "mean_return": [1, 2, 3]}
    document = read(
        json.dumps({"format_version": 1, "runs": [run], "stopped": [{"seed": 1}]}), name="a.runs.json"
    )
    assert (document["format"], document["values"]) == ("rlparity_runs", VALUES)
    assert "ends in NaN" in document["runs"][1]["notes"][0]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ",").replace("\n1", "\n1."),
        CLEAN.upper(),
        CLEAN.replace("\n", "\n\n,\n"),
        "Run 3, Müller's\n\n".encode("cp1252") + CLEAN.encode(),
        "sep=;\nResults;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("rate\n", "rate\nsteps,share\n"),
        CLEAN + "20",
        CLEAN + "2000,",
        CLEAN + "2000,1e-",
        CLEAN + "Total,1.625\n",
        CLEAN.strip(),
        CLEAN.replace("1000", "step,success_rate\n1000"),
        'step,success_rate\n500,25%\n"1,000",50%\n"1,500",87.5 %\n',
        'step,success_rate\n500,"0,25"\n1000,"0,5"\n1500,"0,875"\n',
        "step,success_rate\n1500,0.875\n1000,0.5\n500,0.25\n",
        "success_rate,step\n0.25,500\n0.5,1000\n0.875,1500\n1,20",
        FORMATS["jsonl"] + '{"global_step": 20',
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(read, saved):
    document = read(saved)
    assert (document.get("steps"), document.get("values")) == (STEPS, VALUES), document


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", (), "holds no numbers"),
        ("step,success\n", (), "holds no numbers"),
        ("500,0.25\n1000,0.5\n", (), "no header"),
        (CLEAN.encode("utf-16"), (), "not UTF-8"),
        (
            'step,return\n1,"1,250"\n2,"2,500"\n',
            (),
            "line 2 of log.csv has '1,250' for return, which may have a decimal comma",
        ),
        ("Title\n" + CLEAN.replace("0.5", "#DIV/0!"), (), "line 4 of log.csv has '#DIV/0!'"),
        (CLEAN.replace("0.5", "0,5"), (), "in line 3, saw 3"),
        ("step,loss,entropy\n1,2,3\n", (), "choose one with --metric:\n  loss\n  entropy"),
        ("x,success\n1,2\n", (), "choose one with --step"),
        ("step,success,success\n1,2,3\n", (), "2 columns named 'success'"),
        (CLEAN, ("--metric", "return"), "no column 'return'; choose one with --metric:\n  success_rate"),
        (CLEAN, ("--step-scale", "0"), "--step-scale"),
        (
            '{"step": 1, "success": 1}\nbroken\n{"step": 2, "success": 1}\n',
            (),
            "line 2 of log.csv is not JSON",
        ),
    ],
)
def test_what_is_ambiguous_or_broken_gets_a_message(read, content, options, message):
    assert message in read(content, *options)["error"]


@pytest.mark.parametrize(
    ("rows", "steps", "note"),
    [
        (
            "1,0 2,0 3,0 4,0 5,0 6,0 4,1 5,1",
            [1, 2, 3, 4, 5],
            "restarts, first from 6 to 4; later rows replace 3",
        ),
        ("1,0 2,1 3,nan 4,inf", [1, 2], "ends in NaN or infinity, from step 3"),
        ("1,0 2,nan 3,1", [1, 3], "1 of its values are NaN"),
        ("1,0 1,1 2,1", [1, 2], "several values"),
    ],
)
def test_an_odd_run_is_named(read, rows, steps, note):
    document = read("\n".join(["step,success", *rows.split(), ""]))
    assert document["steps"] == steps
    assert note in document["notes"][0]


@pytest.mark.parametrize(
    "content", ["seed,step,win\n1,1,0\n2,1,2\n1,2,1\n2,2,3\n", "step,seed 1,seed 2,mean\n1,0,2,1\n2,1,3,2\n"]
)
def test_a_table_may_hold_several_seeds(read, content):
    assert [run["values"] for run in read(content)["runs"]] == [[0, 1], [2, 3]]


def test_a_file_past_the_limit_is_refused_unread(rlparity, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(formats.LARGEST_FILE + 1)
    assert "past the limit of 256 MB" in rlparity("read", "huge.csv").err
