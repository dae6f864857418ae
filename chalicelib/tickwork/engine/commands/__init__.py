"""What users change: jobs, runs, locks and the halt switch."""
