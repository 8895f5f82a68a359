"""The protocol between the driver and each side's process: one JSON line per request."""

import json
import sys
from collections.abc import Callable, Mapping
from typing import Any


def serve_requests(metadata: Mapping[str, Any], **handlers: Callable[[], Any]) -> None:
    """Prints `metadata`, then the result of each handler that standard input names."""
    print(json.dumps(metadata), flush=True)
    for line in sys.stdin:
        print(json.dumps(handlers[line.strip()]()), flush=True)
