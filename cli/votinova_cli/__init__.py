"""The votinova-receiver command: local mode, a sender simulator and the operator's tools."""
