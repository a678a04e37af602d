"""In-memory DynamoDB, EventBridge and Secrets Manager, for the runs that moto is too slow for.

They take and give what botocore's clients do. test_memory_aws.py holds them against moto.
"""

import bisect
import functools
import operator
import re
from collections import Counter, defaultdict, deque
from datetime import UTC, datetime
from types import SimpleNamespace

from botocore.exceptions import ClientError

from votinova_receiver.ledger import schema

COMPARISONS = {"=": operator.eq, "<": operator.lt, ">": operator.gt, ">=": operator.ge}


def error(code, **more):
    return ClientError({"Error": {"Code": code, "Message": code}} | more, "Call")


def _plain(value):
    [(kind, inner)] = value.items()
    return float(inner) if kind == "N" else inner


def _compare(left, sign, right):
    both = left and left.keys() == right.keys()
    return bool(both and COMPARISONS[sign](_plain(left), _plain(right)))


@functools.cache
def _condition(text):
    # DynamoDB's NOT, AND and OR bind as Python's do.
    for pattern, replacement in (
        (r"attribute_not_exists\((#\w+)\)", r"(names['\1'] not in item)"),
        (r"attribute_exists\((#\w+)\)", r"(names['\1'] in item)"),
        (r"(#\w+) (=|<|>=|>) (:\w+)", r"compare(item.get(names['\1']), '\2', values['\3'])"),
        (r"\b(AND|OR|NOT)\b", lambda word: word[0].lower()),
    ):
        text = re.sub(pattern, replacement, text)
    return eval(f"lambda item, names, values: {text}", {"compare": _compare})


def _holds(request, item, expression="ConditionExpression"):
    names, values = (request.get(f"ExpressionAttribute{each}") for each in ("Names", "Values"))
    return expression not in request or _condition(request[expression])(item, names, values)


@functools.cache
def _clauses(text):
    sections = re.findall(r"(SET|ADD|REMOVE) (.*?)(?= (?:SET|ADD|REMOVE) |$)", text)
    return [
        (verb, re.findall(r"[#:]\w+|list_append", clause))
        for verb, section in sections
        for clause in re.split(r", (?=#\w+(?: |,|$))", section)
    ]


def _updated(request, old):
    names, values = request["ExpressionAttributeNames"], request.get("ExpressionAttributeValues")
    item = old | request["Key"]
    for verb, (target, *rest) in _clauses(request["UpdateExpression"]):
        name = names[target]
        if verb == "REMOVE":
            item.pop(name, None)
        elif verb == "ADD" and "SS" in values[rest[0]]:
            item[name] = {"SS": sorted({*old.get(name, {}).get("SS", ()), *values[rest[0]]["SS"]})}
        elif verb == "ADD":
            item[name] = {"N": str(int(old.get(name, {"N": 0})["N"]) + int(values[rest[0]]["N"]))}
        elif rest[0] == "list_append":
            item[name] = {"L": old.get(name, values[rest[2]])["L"] + values[rest[3]]["L"]}
        else:  # a value, or if_not_exists(name, value)
            item[name] = old.get(name, values[rest[1]]) if len(rest) == 2 else values[rest[0]]
    return item


class DynamoDB:
    """One table. Its indexes trail it by `lag()` seconds of `clock()`."""

    def __init__(self, keys=("pk", "sk"), clock=lambda: 0, lag=lambda: 0):
        self.items, self.calls, self.read = {}, Counter(), 0
        self.rows_a_megabyte = 2000
        self.on_write = lambda old, new: None
        self._keys, self._clock, self._lag = keys, clock, lag
        self._unindexed = deque()
        self._indexes = defaultdict(list)
        self._sort_keys = defaultdict(list)  # of each partition, in order

    def _key(self, item):
        return tuple(item[name]["S"] for name in self._keys)

    def store(self, key, new):
        old = self.items.pop(key, None)
        if new:
            self.items[key] = new
        if len(key) == 2 and bool(old) != bool(new):
            sort_keys = self._sort_keys[key[0]]
            at = bisect.bisect_left(sort_keys, key[1])
            sort_keys[at : at + bool(old)] = [key[1]] if new else []
        self._unindexed.append((self._clock() + self._lag(), key, old, new))
        self._catch_up()
        self.on_write(old, new)

    def _catch_up(self):
        while self._unindexed and self._unindexed[0][0] <= self._clock():
            _, key, old, new = self._unindexed.popleft()
            for index, attribute in schema.INDEX_PARTITION_KEYS.items():
                for item in (old, new):
                    if item and attribute in item and "entered_at" in item:
                        entries = self._indexes[index, item[attribute]["S"]]
                        place = (int(item["entered_at"]["N"]), key)
                        at = bisect.bisect_left(entries, place, key=lambda entry: entry[0])
                        if item is old:
                            del entries[at]
                        else:
                            entries.insert(at, (place, item))

    def _plan(self, request):
        key = self._key(request.get("Item") or request["Key"])
        old = self.items.get(key, {})
        if not _holds(request, old):
            return key, old, None
        return key, old, request.get("Item") or _updated(request, old)

    def get_item(self, Key, **_):
        self.calls["get_item"] += 1
        item = self.items.get(self._key(Key))
        return {"Item": item} if item else {}

    def batch_get_item(self, RequestItems):
        self.calls["batch_get_item"] += 1
        [(name, asked)] = RequestItems.items()
        keys = [self._key(key) for key in asked["Keys"]]
        assert len(set(keys)) == len(keys) <= 100
        return {"Responses": {name: [self.items[key] for key in keys if key in self.items]}}

    def scan(self, Limit, **_):
        self.calls["scan"] += 1
        return {"Count": min(Limit, len(self.items))}

    def update_item(self, **request):
        self.calls["write"] += 1
        key, old, new = self._plan(request)
        if new is None:
            raise error("ConditionalCheckFailedException", Item=old)
        self.store(key, new)
        return {"Attributes": new} if request.get("ReturnValues") == "ALL_NEW" else {}

    put_item = update_item

    def delete_item(self, **request):
        key = self._key(request["Key"])
        if not _holds(request, self.items.get(key, {})):
            raise error("ConditionalCheckFailedException")
        self.store(key, None)

    def transact_write_items(self, TransactItems):
        self.calls["transact"] += 1
        writes = [(kind, request) for each in TransactItems for kind, request in each.items()]
        keys = [self._key(request.get("Item") or request["Key"]) for _, request in writes]
        assert len(set(keys)) == len(keys) <= 100
        olds = [self.items.get(key, {}) for key in keys]
        reasons = [
            {"Code": "None"}
            if _holds(request, old)
            else {"Code": "ConditionalCheckFailed", "Item": old}
            for (_, request), old in zip(writes, olds, strict=True)
        ]
        if any(reason["Code"] != "None" for reason in reasons):
            raise error("TransactionCanceledException", CancellationReasons=reasons)
        for key, (kind, request) in zip(keys, writes, strict=True):
            self.store(key, None if kind == "Delete" else self._plan(request)[2])
        return {}

    def _query_the_table(self, partition, after, limit):
        """`after` is a sort key, which the page starts behind."""
        sort_keys = self._sort_keys[partition]
        start = bisect.bisect_right(sort_keys, after)
        page = sort_keys[start : start + limit]
        answer = {"Items": [self.items[partition, sort_key] for sort_key in page]}
        return answer | ({"LastEvaluatedKey": page[-1]} if len(page) == limit else {})

    def query(self, ScanIndexForward, IndexName=None, Limit=None, **request):
        Limit = Limit or self.rows_a_megabyte
        self.calls["query"] += 1
        self._catch_up()
        values = request["ExpressionAttributeValues"]
        partition, *bounds = (
            _plain(values[name]) for name in re.findall(r":\w+", request["KeyConditionExpression"])
        )
        if not IndexName:
            after = request.get("ExclusiveStartKey") or "".join(bounds)
            return self._query_the_table(partition, after, Limit)
        entries = self._indexes[IndexName, partition]
        low, high = bounds or (0, float("inf"))
        start = bisect.bisect_left(entries, low, key=lambda entry: entry[0][0])
        end = bisect.bisect_right(entries, high, key=lambda entry: entry[0][0])
        if after := request.get("ExclusiveStartKey"):
            if ScanIndexForward:
                start = bisect.bisect_right(entries, after, key=lambda entry: entry[0])
            else:
                end = bisect.bisect_left(entries, after, key=lambda entry: entry[0])
        if ScanIndexForward:
            page = entries[start : min(end, start + Limit)]
        else:
            page = entries[max(start, end - Limit) : end][::-1]
        self.read += len(page)
        items = [item for _, item in page if _holds(request, item, "FilterExpression")]
        return {"Items": items} | ({"LastEvaluatedKey": page[-1][0]} if len(page) == Limit else {})


class EventBridge:
    def __init__(self, on_entry):
        self.on_entry = on_entry  # returns an error code, or None once it has taken the entry
        self.calls = 0

    def describe_event_bus(self, Name):
        return {"Name": Name}

    def get_paginator(self, name):
        return SimpleNamespace(paginate=lambda **_: [{"Rules": []}])

    def put_events(self, Entries):
        self.calls += 1
        parts = ("Source", "DetailType", "Detail")
        size = sum(14 + sum(len(entry[part].encode()) for part in parts) for entry in Entries)
        if not 1 <= len(Entries) <= 10 or size > 256 * 1024:
            raise error("ValidationException")
        codes = [self.on_entry(entry) for entry in Entries]
        return {
            "FailedEntryCount": sum(map(bool, codes)),
            "Entries": [{"ErrorCode": code} if code else {"EventId": "id"} for code in codes],
        }


class SecretsManager:
    def __init__(self):
        self.versions = []

    def put(self, value, now):
        created = datetime.fromtimestamp(now, UTC)
        version = f"v{len(self.versions)}"
        self.versions.append({"SecretString": value, "VersionId": version, "CreatedDate": created})

    def get_secret_value(self, SecretId, VersionStage):
        back = {"AWSCURRENT": 1, "AWSPREVIOUS": 2}[VersionStage]
        if len(self.versions) < back:
            raise error("ResourceNotFoundException")
        return self.versions[-back]


class Session:
    def __init__(self, **clients):
        self._clients = clients

    def create_client(self, service, config=None):
        return self._clients[service]
