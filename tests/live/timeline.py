"""Decodes a trace with Perfetto's own schema, checks its structure, and prints each slice and
instant as a line of JSON."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as schema

Event = schema.TrackEvent


def check_known(message: Any) -> None:
    assert not len(UnknownFieldSet(message)), f"unknown field in {message}"
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                check_known(inner)


def main() -> None:
    trace = schema.Trace.FromString(Path(sys.argv[1]).read_bytes())
    check_known(trace)
    tracks: dict[int, Any] = {}
    packets = []
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert not track.parent_uuid or track.parent_uuid in tracks
            tracks[track.uuid] = track
        else:
            assert packet.track_event.track_uuid in tracks
            packets.append(packet)

    # As Perfetto does: in order of time, an end closes its track's latest beginning.
    begun: dict[int, list[dict[str, Any]]] = defaultdict(list)
    flows: dict[int, int] = {}
    for packet in sorted(packets, key=lambda packet: packet.timestamp):
        event, stack = packet.track_event, begun[packet.track_event.track_uuid]
        if event.type == Event.TYPE_SLICE_END:
            line = stack.pop()
            print(json.dumps(line | {"ns": packet.timestamp - line["start"]}))
            continue
        track = tracks[event.track_uuid]
        thread = tracks.get(track.parent_uuid, track).thread
        flows.update(dict.fromkeys(event.flow_ids, thread.tid))
        line = {
            "name": event.name,
            "start": packet.timestamp,
            "tid": thread.tid,
            "comm": thread.thread_name,
            "track": track.name,
            "within": [outer["name"] for outer in stack],
            "from": [flows.pop(flow) for flow in event.terminating_flow_ids],
            "fields": {
                field.name: getattr(field, field.WhichOneof("value"))
                for field in event.debug_annotations
            },
        }
        if event.type == Event.TYPE_SLICE_BEGIN:
            stack.append(line)
        else:
            assert event.type == Event.TYPE_INSTANT
            print(json.dumps(line))
    assert not flows and not any(begun.values())


main()
