"""The stored queue: jobs that wait as files, and outlast a logout or a reboot."""
