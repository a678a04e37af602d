"""A person who releases, discards and replays through the same failing network."""

from tests.simulation.cloud import SETTINGS
from tests.simulation.senders import DAY, HOUR
from votinova_cli.deployed import operator
from votinova_cli.deployed.operator import NoLongerHeld
from votinova_receiver import aws
from votinova_receiver.bus import envelope
from votinova_receiver.bus.publisher import Bus, Publisher
from votinova_receiver.errors import LedgerUnavailable
from votinova_receiver.ledger.deliveries import Ledger
from votinova_receiver.ledger.rows import HoldReason, State
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.ledger.table import Table


class Operator:
    def __init__(self, cloud):
        self.cloud, self.rng, self.scheduler = cloud, cloud.rng, cloud.scheduler
        table = Table(
            cloud.create_client(
                "dynamodb", config=aws.config(aws.Timeouts(connect=5, read=20, attempts=3))
            ),
            SETTINGS.table,
            cloud.sleep,
        )
        self.ledger = Ledger(table, SETTINGS.retention)
        self.bus = Bus(
            cloud.create_client(
                "events", config=aws.config(aws.Timeouts(connect=5, read=20, attempts=3))
            ),
            SETTINGS.bus,
        )
        self.publisher = Publisher(self.ledger, self.bus, SETTINGS.endpoint, self.now)
        self._alarmed = False

    def now(self):
        return self.scheduler.now

    def hear_the_alarm(self):
        if not self._alarmed:
            self._alarmed = True
            delay = self.rng.choice((60, HOUR, 2 * DAY)) * self.rng.random()
            for _ in range(self.rng.choice((1, 1, 2))):  # a colleague has the same idea
                self.scheduler.spawn(self._run, self._clear_held_rows, "release", delay=delay)

    def replay(self, session_id):
        aimed = self.rng.random() < 0.5 and f"r{self.rng.getrandbits(32)}"
        self._run(lambda: self._replay(session_id, aimed), "replay")

    def _run(self, command, role):
        """A command that fails or is cut short is run again, a few times."""

        def finished(event, context):
            try:
                command()
            except LedgerUnavailable:
                return False
            return True

        for _ in range(5):
            if self.cloud.invoke(finished, None, DAY, role) is True:
                return
            self.cloud.audit.count("commands cut short")
            self.scheduler.sleep(self.rng.uniform(1, 600))

    def _clear_held_rows(self):
        self._alarmed = False
        for row in list(select(self.ledger, Selection(state=State.HELD))):
            real = (row.delivery_id, row.body) in self.cloud.audit.honest
            try:
                if not real and row.reason is not HoldReason.REJECTED:
                    operator.discard(self.ledger, row, "operator", self.now())
                    self.cloud.audit.count("discards")
                elif fresh := operator.release(self.ledger, row, "operator", self.now()):
                    self.cloud.audit.count("releases")
                    self.publisher.publish([fresh])
            except NoLongerHeld:
                self.cloud.audit.count("no longer held")

    def _replay(self, session_id, replay_id):
        rows = list(select(self.ledger, Selection(state=State.PUBLISHED, session_id=session_id)))
        errors = self.bus.put(
            envelope.entry_for("Sessions", row, SETTINGS.endpoint, replay_id)
            if replay_id
            else envelope.entry(row, SETTINGS.endpoint)
            for row in rows
        )
        for row, error in zip(rows, errors, strict=True):
            if not error:
                operator.add_to_history(
                    self.ledger, row, operator.Action.REPLAYED, "operator", self.now()
                )
