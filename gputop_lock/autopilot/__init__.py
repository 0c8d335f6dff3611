"""Warnings about the hardware and the training run. Pure: values in, alerts out."""
