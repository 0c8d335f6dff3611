"""Other servers, read through one long-lived ssh each."""
