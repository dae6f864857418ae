"""What the dispatcher does each minute: reconcile, sweep and remind."""
