"""The receiver, and a subscription that posts to an HTTPS backend."""

from aws_cdk import App, SecretValue, Stack
from aws_cdk import aws_events as events
from constructs import Construct

from votinova_cdk import HttpsEndpoint, ReceiverStack, VotinovaReceiver

URL = "https://api.example.com/votinova"  # where backend.py is served


class BackendStack(Stack):
    def __init__(self, scope: Construct, id: str, receiver: VotinovaReceiver) -> None:
        super().__init__(scope, id)
        token = SecretValue.secrets_manager("backend-token")
        endpoint = HttpsEndpoint(
            URL, authorization=events.Authorization.api_key("X-Api-Key", token)
        )
        receiver.subscribe("Backend", events=["question.closed"], target=endpoint, scope=self)


if __name__ == "__main__":
    app = App()
    BackendStack(app, "VotinovaBackend", ReceiverStack(app, "VotinovaReceiver").receiver)
    app.synth()
