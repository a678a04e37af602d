"""Counts each session's closed questions. An event that arrives twice is counted only once.

Usage: BACKEND_TOKEN=... python backend.py PORT DATABASE
While you rotate the token, set BACKEND_TOKEN to the old and new tokens, separated by a space.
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
    # The key and the count are written in one transaction, so a crash keeps both or neither.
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
                # Answer 403, not 401. After a single 401, EventBridge would stop delivering events.
                return self.send_error(403)
            key = self.headers.get("Idempotency-Key")
            if not key:
                return self.send_error(400)
            event = json.loads(body)
            if event["detail-type"] == "question.closed":
                session_id = event["detail"]["data"].get("session_id", "")
                print(handle(database, key, session_id), flush=True)
            # A duplicate gets 204 too, because EventBridge would retry after a 409.
            self.send_response(204)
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
