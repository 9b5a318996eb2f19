"""Many runs at once: training them in a sweep, and comparing them in a report."""
