"""Usage limits, and what each model call reserves and costs."""
