"""Event files, through TensorBoard's own reader."""

from tensorboard.backend.event_processing.event_accumulator import STORE_EVERYTHING_SIZE_GUIDANCE, EventAccumulator


def read_events(folder):
    return EventAccumulator(str(folder), STORE_EVERYTHING_SIZE_GUIDANCE).Reload()


def scalars(events, tag):
    return {each.step: each.value for each in events.Scalars(tag)}


def texts(events, tag):
    assert events.SummaryMetadata(tag).plugin_data.plugin_name == "text"
    return [each.tensor_proto.string_val[0].decode() for each in events.Tensors(tag)]
