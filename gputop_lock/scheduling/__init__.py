"""Who gets which GPUs, and why the others wait. Pure."""
