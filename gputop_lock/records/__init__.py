"""What is remembered: recent samples, the event ledger, the GPU inventory and each user's switch."""
