"""The papers' studies, run again, with each claim set beside its measurement."""
