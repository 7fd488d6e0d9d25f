"""Delivers watch events to informers without an API server."""

import json

from msgspec import Raw

from berth.api.registry import TYPES_BY_KIND
from berth.live.client.rest import WatchEvent

UNDECODABLE_QUANTITY = "7" * 70  # the API server accepts it


def send_watch_events(informers, handler, *documents, event_type="MODIFIED"):
    for document in documents:
        informer = informers._informers[TYPES_BY_KIND[document["kind"]]]
        informer.handler = handler
        informer.handle_event(WatchEvent(event_type, Raw(json.dumps(document))))
