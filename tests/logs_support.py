"""Writers of logs, and the verdict on them without the picture and the page, which take most of the time."""

from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from rlparity.checks.logs import LoggedSide, compare_logs
from rlparity.logs.runs import Choice

STEPS = np.arange(1, 21) * 1000


def returns(rng, top=100.0, steps=STEPS):
    return (top * (1 - np.exp(-steps / 4000)) + rng.normal(0, 1, len(steps))).round(4)


def write_text(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def write_table(path, *columns, header="step,return"):
    rows = (",".join(map(str, row)) for row in zip(*columns, strict=False))
    write_text(path, "\n".join([header, *rows, ""]))


def write_events(folder, tags, steps=STEPS, number=1, purge_step=None, as_tensor=False):
    path = Path(folder, f"events.out.tfevents.{number}")
    path.parent.mkdir(parents=True, exist_ok=True)
    events = [Event(wall_time=number, file_version="brain.Event:2")]
    if purge_step is not None:
        events.append(Event(step=purge_step, session_log=SessionLog(status=SessionLog.START)))
    for tag, values in tags.items():
        for step, value in zip(steps, values, strict=False):
            kind = {"tensor": make_tensor_proto(np.float32(value))} if as_tensor else {"simple_value": value}
            events.append(Event(step=int(step), summary={"value": [{"tag": tag, **kind}]}))
    with path.open("wb") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())
    return path


def write_mlflow(folder, metrics, steps=STEPS, status=3, stage="active"):
    name = Path(folder).name
    meta = f"lifecycle_stage: {stage}\nrun_id: {name}\nrun_name: owl-{name}\nstatus: {status}\n"
    write_text(f"{folder}/meta.yaml", meta)
    for metric, values in metrics.items():
        rows = zip(steps, values, strict=False)
        write_text(
            f"{folder}/metrics/{metric}", "".join(f"17{step:09} {value} {step}\n" for step, value in rows)
        )


def compare(a="a", b="b", margin=None, **choice):
    sides = [
        LoggedSide(label, list(map(Path, paths.split())), Choice(**choice))
        for label, paths in (("a", a), ("b", b))
    ]
    return compare_logs(sides, margin)


def notes(result):
    return "\n".join(result.rung.notes)
