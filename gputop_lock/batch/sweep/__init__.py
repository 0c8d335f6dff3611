"""A sweep: trials whose parameters Optuna picks as the results come in."""
