"""Counts each session's closed questions, once however often an event arrives.

Usage: BACKEND_TOKEN=... python backend.py PORT DATABASE
While you change the token, give the old and the new one, with a space between them.
"""

import hmac
import json
import os
import sqlite3
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

SCHEMA = """
CREATE TABLE IF NOT EXISTS seen (key TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS sessions (id TEXT PRIMARY KEY, closed INTEGER);
"""


def handle(database: sqlite3.Connection, key: str, session_id: str) -> str:
    # One transaction: a crash keeps both the key and the effect, or neither.
    with database:
        if not database.execute("INSERT OR IGNORE INTO seen VALUES (?)", [key]).rowcount:
            return "duplicate"
        [(closed,)] = database.execute(
            "INSERT INTO sessions VALUES (?, 1) ON CONFLICT DO UPDATE SET closed = closed + 1 "
            "RETURNING closed",
            [session_id],
        )
    return f"session {session_id!a} has closed {closed}"


def serve(port: int, database: sqlite3.Connection, tokens: list[str]) -> None:
    class Backend(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            given = self.headers.get("X-Api-Key", "").encode()
            if not any(hmac.compare_digest(given, token.encode()) for token in tokens):
                return self.send_error(403)  # after one 401, EventBridge would deliver nothing more
            if not (key := self.headers.get("Idempotency-Key")):
                return self.send_error(400)
            event = json.loads(body)
            if event["detail-type"] == "question.closed":
                print(
                    handle(database, key, event["detail"]["data"].get("session_id", "")), flush=True
                )
            self.send_response(204)  # also for a duplicate: EventBridge would retry a 409
            return self.end_headers()

    with HTTPServer(("127.0.0.1", port), Backend) as server:
        print(f"Listening on http://127.0.0.1:{server.server_port}/", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    if len(sys.argv) != 3 or not os.environ.get("BACKEND_TOKEN"):
        sys.exit(__doc__)
    connection = sqlite3.connect(sys.argv[2])
    connection.executescript(SCHEMA)
    serve(int(sys.argv[1]), connection, os.environ["BACKEND_TOKEN"].split())
