"""Jobs on other servers: choosing one, submitting there, and following from here."""
