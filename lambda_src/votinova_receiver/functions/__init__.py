"""What Lambda runs: the receiver and the sweeper."""
