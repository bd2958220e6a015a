"""client.py URL CA TOKEN_FILE [PHOTO]: asks for a decision on the photo, or with none follows the events."""

import http.client
import json
import ssl
import sys
import time
import urllib.error
import urllib.request
import uuid
from pathlib import Path

url, ca, token_file, *photos = sys.argv[1:]
token = {"Authorization": f"Bearer {Path(token_file).read_text().strip()}"}
trust = ssl.create_default_context(cafile=ca)


def recognize(frame: bytes) -> None:
    request = urllib.request.Request(f"{url}/v1/recognize", frame, {**token, "Idempotency-Key": str(uuid.uuid4())})
    try:
        reply = urllib.request.urlopen(request, context=trust, timeout=5)
    except urllib.error.HTTPError as refusal:
        reply = refusal  # A fallback, or a problem document.
    print(json.dumps(json.load(reply)))


def follow() -> None:
    last_id = coming_id = "0"
    while True:
        request = urllib.request.Request(f"{url}/v1/events", headers={**token, "Last-Event-ID": last_id})
        try:
            # A node sends something at least every 15 s.
            for line in urllib.request.urlopen(request, context=trust, timeout=30):
                field, _, value = line.decode().rstrip("\n").partition(": ")
                if field == "id":
                    coming_id = value
                elif field == "data":
                    print(value, flush=True)
                elif not field and not value:
                    last_id = coming_id
        except (OSError, http.client.HTTPException) as error:
            print(f"reconnecting: {error}", file=sys.stderr)
        time.sleep(1)


if photos:
    recognize(Path(photos[0]).read_bytes())
else:
    follow()
