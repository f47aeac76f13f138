"""TensorBoard's event files, made in memory so that they can be stored whole, in a folder or a bucket."""

import io
from collections.abc import Collection, Iterable, Mapping, Sequence

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2, summary_v2
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from lethe_ray.report.pictures import Picture
from lethe_ray.storage.records import Curves, Scalar

Entry = tuple[int, Summary]
"""A step and what is logged at it."""


def event_file(entries: Iterable[Entry], wall_time: float, *, listed_first: bool = False) -> bytes:
    """TensorBoard lists runs by the time of their first event."""
    content = io.BytesIO()
    writer = RecordWriter(content)
    writer.write(Event(wall_time=1.0 if listed_first else wall_time, file_version="brain.Event:2").SerializeToString())
    for step, summary in entries:
        writer.write(Event(wall_time=wall_time, step=step, summary=summary).SerializeToString())
    return content.getvalue()


def scalars(curves: Curves) -> list[Entry]:
    return [
        (step, Summary(value=[Summary.Value(tag=tag, simple_value=value)]))
        for tag, points in curves.items()
        for step, value in points
    ]


def image(tag: str, picture: Picture) -> Summary:
    content = Summary.Image(width=picture.width, height=picture.height, colorspace=4, encoded_image_string=picture.png)
    return Summary(value=[Summary.Value(tag=tag, image=content)])


def text(tag: str, markdown: str) -> Summary:
    return text_pb(tag, markdown)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [
        [as_text(cell) for cell in header],
        ["---"] * len(header),
        *([as_text(cell) for cell in row] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def as_text(words: str) -> str:
    """Character references mean nothing to Markdown or HTML, so a label cannot become markup."""
    return "".join(letter if letter.isalnum() or letter in " .,±" else f"&#{ord(letter)};" for letter in words)


def hparams_row(values: Mapping[str, Scalar], row_id: str, wall_time: float) -> Summary:
    return summary_v2.hparams_pb(dict(values), trial_id=row_id, start_time_secs=wall_time)


def hparams_columns(
    columns: Mapping[str, Sequence[Scalar]], leading: Collection[str], metrics: Sequence[str]
) -> Summary:
    """Declares the table's columns, from the values that each takes. It opens with the first five that are leading."""
    experiment = api_pb2.Experiment(metric_infos=[api_pb2.MetricInfo(name=api_pb2.MetricName(tag=m)) for m in metrics])
    for name, values in columns.items():
        info = experiment.hparam_infos.add(name=name, differs=name in leading)
        if isinstance(values[0], bool | str):
            info.type = api_pb2.DATA_TYPE_BOOL if isinstance(values[0], bool) else api_pb2.DATA_TYPE_STRING
            info.domain_discrete.extend(values)
        else:
            info.type = api_pb2.DATA_TYPE_FLOAT64
    summary = Summary()
    content = plugin_data_pb2.HParamsPluginData(experiment=experiment)
    value = summary.value.add(tag=metadata.EXPERIMENT_TAG, metadata=metadata.create_summary_metadata(content))
    value.tensor.CopyFrom(metadata.NULL_TENSOR)
    return summary
